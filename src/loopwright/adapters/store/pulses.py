"""When a worker was awake, so that a closed lid or a stopped stack does not use up a deadline."""

import time

from sqlalchemy import Connection, insert, select, update

from loopwright.adapters.store.schema import pulses

PULSE = 3.0
_SILENCE = 3 * PULSE


class Pulses:
    def __init__(self, db: Connection) -> None:
        self._db = db

    def beat(self) -> None:
        now = time.time()
        if not self._db.execute(
            update(pulses).where(pulses.c.until > now - _SILENCE), {"until": now}
        ).rowcount:
            self._db.execute(insert(pulses), {"since": now, "until": now})

    def asleep(self, start: float, end: float) -> float:
        """The seconds between two times in which no worker ran."""
        if end - start < _SILENCE:
            return 0
        self.beat()
        spans = self._db.execute(select(pulses).where(pulses.c.until > start, pulses.c.since < end))
        return max(end - start - sum(min(span.until, end) - max(span.since, start) for span in spans), 0.0)
