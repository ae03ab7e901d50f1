"""Sends a digest to the user's targets."""

import shlex
from collections.abc import Callable

from loopwright.activities.runtime.defining import implements
from loopwright.activities.runtime.dependencies import SharedAdapters
from loopwright.activities.runtime.effects import Effects, Recorder
from loopwright.adapters.host.notifier import Notifier
from loopwright.adapters.store.database import Store, Tx
from loopwright.adapters.store.listing import Selection
from loopwright.domain.runs.status import RunStatus
from loopwright.features.reports.io.digests import read_digest
from loopwright.features.reports.io.fates import look_everywhere
from loopwright.features.reports.logic.digest_text import MOST_ON_A_PAGE, as_text
from loopwright.features.reports.logic.digests import Tree, add_routines, add_tree
from loopwright.features.reports.schema import SEND_DIGEST, Delivery, DigestRequest
from loopwright.settings import Settings


class DigestActivities:
    def __init__(
        self, store: Store, effects: Effects, notifier: Notifier, settings: Callable[[], Settings]
    ) -> None:
        self._settings = settings
        self._store, self._effects, self._notifier = store, effects, notifier

    @implements(SEND_DIGEST)
    async def send_digest(self, request: DigestRequest) -> Delivery:
        """Send a digest. A failed delivery becomes a warning on each of its runs."""

        async def job(_interrupted: bool) -> Recorder[Delivery]:
            found = {name: await self._store.find_run(name) for name in request.runs}
            keys = [key for key in found.values() if key]
            await look_everywhere(self._store, self._settings(), keys)

            def write_up(tx: Tx) -> str:
                digest = read_digest(tx, Selection(roots=keys), MOST_ON_A_PAGE, {})
                digest.rest = shlex.join(["loopwright", "status", *request.runs[:1]])
                for name in (name for name, key in found.items() if not key):
                    add_tree(digest, Tree.without_a_record(_unopened(name)), {})
                    digest.runs += 1
                tallies = {  # Count from when this run's firing came.
                    firing.routine: tx.routines.tallies(firing.at.timestamp())[firing.routine]
                    for firing in tx.routines.firings(request.runs)
                }
                add_routines(digest, [each for each in tx.routines.all() if each.name in tallies], tallies)
                return as_text(digest)

            backoff = (await self._store.spec(keys[0])).options.backoff if keys else 1.0
            problems = await self._notifier.send(request.title, await self._store.read(write_up), backoff)

            def record(tx: Tx) -> Delivery:
                for key in keys:
                    for problem in problems:
                        tx.records.note(key, "warning", problem)
                return Delivery(problems=problems)

            return record

        return await self._effects.once(f"digest/{request.key}", request.key, Delivery, job)


def _unopened(run_id: str) -> RunStatus:
    return RunStatus(id=run_id, status="error", reason="It never started.", next_step="loopwright doctor")


def build_activities(shared: SharedAdapters) -> list[object]:
    return [DigestActivities(shared.store, shared.effects, shared.notifier, shared.current_settings)]
