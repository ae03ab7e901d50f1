"""A connection to PostgreSQL that gives up on a server that is there, but does not answer."""

import time
from typing import Any

import psycopg
from psycopg.abc import RV, PQGen

PATIENCE_SECONDS = 90.0  # This is longer than a frozen host can keep a lock.


class BoundedConnection(psycopg.Connection[Any]):
    """Keepalives cannot tell, since the kernel of a frozen server or pooler still answers them."""

    is_patient = False

    def wait(self, gen: PQGen[RV], *args: Any, **kwargs: Any) -> RV:
        return super().wait(gen if self.is_patient else self._in_time(gen), *args, **kwargs)

    def _in_time(self, steps: PQGen[RV]) -> PQGen[RV]:
        """The driver resumes this when the socket is ready, and ten times a second while it is not."""
        heard = time.monotonic()
        try:
            awaited = next(steps)
            while True:
                if ready := (yield awaited):
                    heard = time.monotonic()
                elif time.monotonic() - heard > PATIENCE_SECONDS:
                    self.pgconn.finish()
                    raise psycopg.OperationalError(f"it has not answered for {PATIENCE_SECONDS:g} seconds")
                awaited = steps.send(ready)
        except StopIteration as done:
            result: RV = done.value
            return result
