"""The workers that share this store, and which of them holds each run that can move."""

import secrets
import time
from contextvars import ContextVar

from sqlalchemy import bindparam, func, insert, select, update

from loopwright.adapters.store.schema import Rows, hosts, identity, placements, pulses, runs
from loopwright.domain.common.errors import Moved
from loopwright.domain.runs.hosts import SILENT_AFTER, HostRow, Placement
from loopwright.domain.runs.status import LIVE

CURRENT_PLACEMENT: ContextVar[tuple[str, Placement] | None] = ContextVar("holding", default=None)
"""This holds the current activity's run, and the run's placement when the activity began."""

HEARTBEAT_SECONDS = 3.0
_SILENCE = 3 * HEARTBEAT_SECONDS

_PLACEMENT = select(placements).where(placements.c.run == bindparam("run"))
_LIVE_HOSTS = select(hosts.c.queue).where(hosts.c.seen > bindparam("since"))
_SILENT_HOST = select(placements.c.queue).where(
    placements.c.run == bindparam("run"), placements.c.queue.not_in(_LIVE_HOSTS), _LIVE_HOSTS.exists()
)


class Hosts(Rows):
    def store_id(self) -> str:
        return self._db.scalar(select(identity.c.id)) or ""

    def ensure_store_id(self) -> None:
        if not self.store_id():
            self._db.execute(insert(identity), {"id": secrets.token_hex(4)})

    def beat(self, queue: str, labels: list[str], draining: bool = False) -> None:
        values = {"labels": labels, "seen": time.time(), "draining": draining}
        if not self._db.execute(update(hosts).where(hosts.c.queue == queue), values).rowcount:
            self._db.execute(insert(hosts), values | {"queue": queue})

    def all(self) -> list[HostRow]:
        live = select(placements.c.queue, func.count()).join(runs, runs.c.key == placements.c.run)
        load = dict(self._db.execute(live.where(runs.c.status.in_(LIVE)).group_by(placements.c.queue)).all())
        rows = self._db.execute(select(hosts).order_by(hosts.c.queue))
        return [HostRow(**row._asdict(), runs=load.get(row.queue, 0)) for row in rows]

    def placement(self, run: str) -> Placement | None:
        row = self._db.execute(_PLACEMENT, {"run": run}).first()
        return Placement.model_validate(row._asdict()) if row else None

    def silent_host_of(self, run: str) -> str | None:
        """Return the run's host if it has gone silent while another worker has not."""
        queue: str | None = self._db.scalar(_SILENT_HOST, {"run": run, "since": time.time() - SILENT_AFTER})
        return queue

    def place(self, run: str, queue: str, label: str | None) -> None:
        self._db.execute(insert(placements), {"run": run, "queue": queue, "label": label})

    def move(self, run: str, queue: str) -> None:
        values = {"queue": queue, "epoch": placements.c.epoch + 1, "moved_at": time.time()}
        self._db.execute(update(placements).where(placements.c.run == run).values(values))

    def fence(self, held: tuple[str, Placement] | None) -> None:
        """Raise if the run has moved, since a host that lost it may write nothing more for it."""
        if held and self.placement(held[0]) != held[1]:
            raise Moved("The run has moved to another host.")


class Heartbeats(Rows):
    def beat(self) -> None:
        now = time.time()
        extend = update(pulses).where(pulses.c.until > now - _SILENCE)
        if not self._db.execute(extend, {"until": now}).rowcount:
            self._db.execute(insert(pulses), {"since": now, "until": now})

    def asleep(self, start: float, end: float) -> float:
        """Return the seconds between two times in which no worker ran."""
        if end - start < _SILENCE:
            return 0
        self.beat()
        spans = self._db.execute(select(pulses).where(pulses.c.until > start, pulses.c.since < end))
        return max(end - start - sum(min(span.until, end) - max(span.since, start) for span in spans), 0.0)
