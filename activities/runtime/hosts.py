"""Chooses a run's host, and another when that one has gone silent.

A row names each run's host. Every worker serves the shared task queue and one of its own, so the embedded
stack is a fleet of one host.
"""

import time

from loopwright.activities.runtime.defining import implements
from loopwright.adapters.store.database import Store, Tx
from loopwright.adapters.store.locks import repository_lock, table_lock
from loopwright.adapters.store.schema import placements
from loopwright.domain.common.base import format_duration
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.runs.context import Run
from loopwright.domain.runs.hosts import HostRoute, fit, successor
from loopwright.domain.runs.schema import FIND_HOST
from loopwright.domain.runs.spec import Spec


class HostAssignment:
    def __init__(self, store: Store) -> None:
        self._store = store

    @implements(FIND_HOST)
    async def find_host(self, route: HostRoute) -> str:
        """Return the queue of the run's host, after moving the run if that is due."""

        def find(tx: Tx) -> str:
            placed = tx.hosts.placement(route.placement)
            assert placed
            if not (queue := successor(tx.hosts.all(), placed, route.patience, time.time())):
                return placed.queue
            tx.hosts.move(route.placement, queue)
            tx.ledger.abandon(host=placed.queue)
            silence = f"{placed.queue} was silent for {format_duration(route.patience)}"
            text = f"{silence}, so the run goes on at {queue} from its last checkpoint."
            tx.records.note(route.placement, "warning", text)
            return queue

        return await self._store.write(find)


def assign_host(tx: Tx, key: str, spec: Spec, parent: Run | None, here: str) -> str:
    """Place a run of a URL on the least busy host. A path or a sealed mirror is on one host only."""
    if parent and (spec.site.sealed or not spec.site.url):
        return parent.queue
    label, timeout = spec.options.label, spec.options.host_timeout
    if not (placed := tx.hosts.placement(key)):
        if spec.site.url:
            # Runs that open at once must each count the others, or one host would get them all.
            tx.locks.take(repository_lock(spec.site.origin))  # The run's record needs it, and it comes first.
            tx.locks.take(table_lock(placements.name))
        able = [host.queue for host in fit(tx.hosts.all(), label, time.time())]
        if label and not parent and not (able if spec.site.url else here in able):
            where = "No running worker has" if spec.site.url else "The worker that took this path lacks"
            raise LoopwrightError(f"{where} the label {label!r}. Start `loopwright worker --label {label}`.")
        fallback = HostRoute.read(parent.queue).queue if parent else here
        tx.hosts.place(
            key, able[0] if able and spec.site.url else fallback, label, parent.root_key if parent else key
        )
        placed = tx.hosts.placement(key)
    assert placed
    return str(HostRoute(queue=placed.queue, placement=key if spec.site.url else "", patience=timeout))
