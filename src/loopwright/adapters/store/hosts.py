"""The workers that share this store, and which of them holds each run that can move."""

import secrets
import time
from contextvars import ContextVar

from sqlalchemy import bindparam, func, insert, literal, select, text, update

from loopwright.adapters.store.locks import table_lock, tree_lock
from loopwright.adapters.store.schema import Rows, hosts, identity, placements, pulses, runs, upsert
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
_PLACE = insert(placements)
_BEAT = upsert(hosts, ["queue"], "labels", "seen", "draining")
_LOAD = (
    select(placements.c.queue, func.count())
    .join(runs, runs.c.key == placements.c.run)
    .where(runs.c.status.in_(list(map(literal, LIVE))))
    .group_by(placements.c.queue)
)
_HOSTS = select(hosts).order_by(hosts.c.queue)
_EXTEND = update(pulses).where(pulses.c.until > bindparam("lately"))
_RESUME = text(
    "INSERT INTO pulses (since, until) SELECT :now, :now "
    "WHERE NOT EXISTS (SELECT 1 FROM pulses WHERE until > :lately)"
)
_SPANS = select(pulses).where(pulses.c.until > bindparam("start"), pulses.c.since < bindparam("end"))


class Hosts(Rows):
    def store_id(self) -> str:
        return self._db.scalar(select(identity.c.id)) or ""

    def ensure_store_id(self) -> None:
        if not self.store_id():
            self._db.execute(insert(identity), {"id": secrets.token_hex(4)})

    def beat(self, queue: str, labels: list[str], draining: bool = False) -> None:
        sql = self._locks.none_needed()
        sql.send(_BEAT, queue=queue, labels=labels, seen=time.time(), draining=draining)

    def all(self) -> list[HostRow]:
        load = dict(self._sql.all(_LOAD))
        return [HostRow(**row._asdict(), runs=load.get(row.queue, 0)) for row in self._sql.all(_HOSTS)]

    def placement(self, run: str) -> Placement | None:
        row = self._sql.first(_PLACEMENT, run=run)
        return Placement.model_validate(row._asdict()) if row else None

    def silent_host_of(self, run: str) -> str | None:
        """Return the run's host if it has gone silent while another worker has not."""
        queue: str | None = self._sql.scalar(_SILENT_HOST, run=run, since=time.time() - SILENT_AFTER)
        return queue

    def place(self, run: str, queue: str, label: str | None, root: str | None = None) -> None:
        """A child is placed before it has a record, so its `root` is given."""
        self._locks.under(tree_lock(root or run)).send(_PLACE, run=run, queue=queue, label=label)

    def move(self, run: str, queue: str) -> None:
        """This is done alone, so a write that has passed its fence is committed first."""
        values = {"queue": queue, "epoch": placements.c.epoch + 1, "moved_at": time.time()}
        self._db.execute(update(placements).where(placements.c.run == run).values(values))

    def fence(self, held: tuple[str, Placement] | None) -> None:
        """Raise if the run has moved, since a host that lost it may write nothing more for it."""
        if held and self.placement(held[0]) != held[1]:
            raise Moved("The run has moved to another host.")


class Heartbeats(Rows):
    def beat(self) -> None:
        self._locks.take(lock := table_lock(pulses.name))
        sql, now = self._locks.under(lock), time.time()
        sql.send(_EXTEND, lately=now - _SILENCE, until=now)
        sql.send(_RESUME, lately=now - _SILENCE, now=now)

    def asleep(self, start: float, end: float) -> float:
        """Return the seconds between two times in which no worker ran."""
        if end - start < _SILENCE:
            return 0
        # A worker is asking, so a span that only waits for its next beat lasts until now.
        now = time.time()
        rows = self._sql.all(_SPANS, start=min(start, now - _SILENCE), end=end)
        spans = ((since, now if until > now - _SILENCE else until) for since, until in rows)
        awake = sum(max(min(until, end) - max(since, start), 0) for since, until in spans)
        return float(max(end - start - awake, 0))
