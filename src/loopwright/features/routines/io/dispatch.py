"""Keeps a routine's queue moving. The store holds the queue, and each firing waits in its own workflow."""

from datetime import UTC, datetime

from loopwright.adapters.store.database import Store, Tx
from loopwright.features.routines.io.schedules import MISSING, Schedules
from loopwright.features.routines.logic.queue import abandon, front
from loopwright.features.routines.schema.firings import Firing


class Dispatcher:
    """Each method may be repeated, and raises `Unavailable` while the store or Temporal is away."""

    def __init__(self, store: Store, schedules: Schedules) -> None:
        self._store, self._schedules = store, schedules

    async def move_on(self, routine: str) -> None:
        """Wake the firings at the front of the queue."""
        await self._clear(routine)
        await self._wake(routine)

    async def repair(self, routine: str) -> None:
        """Do as `move_on` does, if a firing whose workflow is gone was holding the queue up."""
        if await self._clear(routine):
            await self._wake(routine)

    async def check(self, firing: Firing) -> None:
        """Bring one unfinished firing's record up to date with Temporal."""
        if await self._end_if_abandoned(firing):
            await self.move_on(firing.routine)

    async def _clear(self, routine: str) -> bool:
        """End the abandoned firings that hold a place or are next for one. Tell whether there were any."""
        ended = 0
        while True:
            working, waiting = await self._store.read(_foremost, routine)
            before = ended
            for firing in (*working, *waiting):
                ended += await self._end_if_abandoned(firing)
            if ended == before:
                return ended > 0

    async def _wake(self, routine: str) -> None:
        for firing in (await self._store.read(_foremost, routine))[1]:
            await self._schedules.wake(firing)

    async def _end_if_abandoned(self, firing: Firing) -> bool:
        if not (closed_as := await self._schedules.closed_as(firing.workflow_id)):
            return False
        if closed_as == MISSING and not firing.execution:
            await self._schedules.fire(firing)  # Whoever stored it was stopped before starting it.
            return False
        if not await self._schedules.closed_as(firing.id):
            return False  # Its run has outlived it, and keeps the place.

        def end(tx: Tx) -> None:
            if latest := tx.routines.firing(firing.id):
                key = tx.records.find(firing.id)
                abandon(latest, closed_as, tx.records.status(key) if key else None)
                tx.routines.save(latest)

        await self._store.write(end)
        return True


def _foremost(tx: Tx, routine: str) -> tuple[list[Firing], list[Firing]]:
    """Return the firings that hold a place, and those at the front of the queue."""
    queue = tx.routines.queue(routine, datetime.now(UTC))
    return tx.routines.firings(queue.working), tx.routines.firings(front(tx.routines.get(routine), queue))
