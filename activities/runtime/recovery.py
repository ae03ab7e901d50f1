"""Ends the runs that their workflows could not close, and puts the work that they left on their branches.

That happens after a terminate or a reset in Temporal, and when a run gives up on an outage.

Temporal runs none of a terminated workflow's code. So each worker compares the live records with Temporal, as
does each agent before a model call, and ends those whose workflow is gone. The run's host then saves the work
of any run that is marked `UnsavedWork`.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Iterator
from datetime import UTC, datetime

from temporalio.service import RPCError

from loopwright.activities.runtime.dependencies import SharedAdapters
from loopwright.adapters.host.finishing import Finisher
from loopwright.adapters.host.leftovers import reclaim
from loopwright.adapters.store.database import Tx
from loopwright.adapters.temporal.executions import describe, stop_children
from loopwright.domain.common.errors import LoopwrightError, PartlySaved, Unavailable
from loopwright.domain.runs.attempts import ATTEMPTS, KeptAttempt, rank_of_attempt
from loopwright.domain.runs.outages import SAVING, UnsavedWork, pause_before_retry
from loopwright.domain.runs.status import RunStatus, announcement
from loopwright.telemetry.logs import about

_PAUSE, _PAUSE_A_RUN = 1.0, 0.05
_KNOWN_OPEN_FOR = 0.25
_CHILDREN_STOP_WITHIN = 10.0

logger = logging.getLogger(__name__)


class Recovery:
    def __init__(self, shared: SharedAdapters, owns_server: bool) -> None:
        """Unless the worker `owns_server`, a workflow that it has never seen may be on another cluster."""
        self._shared, self._store, self._owns_server = shared, shared.store, owns_server
        self._seen_open: dict[str, float] = {}
        self._unannounced: set[str] = set()
        self._saving: dict[str, asyncio.Task[None]] = {}

    async def watch(self) -> None:
        """Look at every live run in turn, for as long as the worker runs."""
        position = 0
        try:
            while True:
                live: list[str] = []
                with _logging_faults():
                    live = await self._store.live_runs()
                    self._seen_open = {key: self._seen_open[key] for key in live if key in self._seen_open}
                    for key in live:
                        await self.notice_ending(key)
                    keys, position = await self._store.marked_unsaved(position)
                    self._saving = {key: task for key, task in self._saving.items() if not task.done()}
                    self._saving |= {key: asyncio.create_task(self._save_in_time(key)) for key in keys}
                    await self._announce()
                await asyncio.sleep(_PAUSE + _PAUSE_A_RUN * len(live))
        finally:
            for task in self._saving.values():
                task.cancel()

    async def notice_ending(self, key: str, trusted_for: float = _KNOWN_OPEN_FOR) -> bool:
        """End the run's record if its workflow has closed or been reset. Tell whether Temporal could say."""
        if time.monotonic() - self._seen_open.get(key, -trusted_for) < trusted_for:
            return True
        asked = time.monotonic()
        found = await describe(self._shared.temporal, *await self._store.workflow_of(key))
        if not found:
            return False
        is_ours = found.first or self._owns_server or key in self._seen_open
        if not found.ending:
            self._seen_open[key] = asked
        elif is_ours and await self._store.force_ending(key, found.ending, found.snapshot):
            self._unannounced.add(key)
        return True

    async def _announce(self) -> None:
        """Send the notices that the runs' workflows no longer can, once their work is saved or held up."""
        for key in list(self._unannounced):
            run, spec = await self._store.status(key), await self._store.spec(key)
            if run.unsaved != SAVING or key not in self._saving:
                self._unannounced.remove(key)
                if not spec.depth and (news := announcement(run)):
                    for problem in await self._shared.notifier.send(*news, spec.options.backoff):
                        await self._store.note(key, "warning", problem)

    async def _save_in_time(self, key: str) -> None:
        """Keep trying through an outage. After any other fault, the worktree stays for `gc`."""
        began = datetime.now(UTC)
        while True:
            try:
                return await self._save(key)
            except (Unavailable, RPCError) as error:
                with contextlib.suppress(Unavailable):
                    waiting = f"Its work is kept on its host, and goes on its branch after this: {error}"
                    await self._store.put_result(key, UnsavedWork(reason=waiting))
            except (LoopwrightError, OSError) as error:
                logger.warning("Could not save an ended run's work: %s", error, extra=about(key))
                with contextlib.suppress(Unavailable):
                    return await self._store.write(_give_up, key, str(error))
            await asyncio.sleep(pause_before_retry(began, datetime.now(UTC), None) or 0)

    async def _save(self, key: str) -> None:
        shared, store = self._shared, self._store
        if await store.read(_host_of, key) != store.host:
            return
        await self._stop_children(await store.status(key), key)
        for folder in sorted((shared.settings.home / "worktrees").glob(f"{key}-*")):
            await shared.effects.stop(folder.name)
            try:
                await reclaim(
                    store, shared.host, shared.mirrors, shared.worktrees, folder.name, whole_only=True
                )
            except PartlySaved:
                kept = (
                    f"Large files or likely secrets are not on the branch. `loopwright gc` deletes {folder}."
                )
                await store.note(key, "warning", kept)
        await store.write(lambda tx: tx.ledger.abandon_run(key))
        await self._take_the_best_attempt(key)
        run, spec = await store.status(key), await store.spec(key)
        is_own = run.commit != spec.base and (run.commit != spec.start or (spec.finishes and not run.branch))
        if run.commit and is_own and (spec.finishes or (spec.publishes and not run.branch)):
            if spec.site.url:
                spec = await asyncio.to_thread(shared.host.localise, spec)
            await Finisher(store, shared.mirrors, key, spec, shared.secrets(spec.site)).finish_ended(
                run.commit
            )
        await store.put_result(key, UnsavedWork(reason=""))

    async def _take_the_best_attempt(self, key: str) -> None:
        """A goal that is stopped among its attempts has no work of its own, so it takes theirs."""
        store, run = self._store, await self._store.status(key)
        keys = [await store.find_run(child.id) for child in run.children if child.phase == ATTEMPTS]
        attempts = [await store.status(each) for each in keys if each and not run.commit]
        if worked := [each for each in attempts if each.commit not in (None, run.base)]:
            best = min(worked, key=rank_of_attempt)
            await store.put_result(key, KeptAttempt(id=best.id))
            await store.amend_run(key, commit=best.commit)

    async def _stop_children(self, run: RunStatus, key: str) -> None:
        """Wait for them, since a maker that is still at work would change the files that are being saved."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CHILDREN_STOP_WITHIN):
                while await stop_children(self._shared.temporal, run.id, key):
                    await asyncio.sleep(_PAUSE / 4)


@contextlib.contextmanager
def _logging_faults() -> Iterator[None]:
    """No fault of one round may stop the worker. An outage is named by the runs that it holds up."""
    try:
        yield
    except Unavailable:
        pass
    except Exception:
        logger.exception("Could not compare the live runs with Temporal")


def _host_of(tx: Tx, key: str) -> str | None:
    placed = tx.hosts.placement(key) or tx.hosts.placement(tx.records.root(key))
    return placed.queue if placed else None


def _give_up(tx: Tx, key: str, cause: str) -> None:
    tx.records.note(
        key, "warning", f"Its work could not be put on its branch: {cause} `loopwright gc` tries again."
    )
    tx.results.put(key, UnsavedWork(reason=""))
