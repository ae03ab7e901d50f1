"""Takes the owner's corrections into memory. No model is needed for that.

Each is quoted into memory at once, so that the next maker has it. It is also kept as a row, which one
distiller claims in order to rewrite the quotation as a rule, or to retire it if it concerned one task.
"""

import logging
import time
from collections.abc import Callable
from pathlib import Path

from loopwright.adapters.host.fates import folder_of, refresh_fates
from loopwright.adapters.store.corrections import recent_results
from loopwright.adapters.store.database import Store, Tx
from loopwright.adapters.store.fates import chain_of, edits_of
from loopwright.adapters.store.results import Work
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.secrets import mask
from loopwright.domain.runs.fates import TAKEN, Fate
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import RunStatus
from loopwright.domain.workspace.environment import CommandEnvironment
from loopwright.features.memory.io.repository import MemoryRepository
from loopwright.features.memory.io.writer import today
from loopwright.features.memory.logic import corrections as logic
from loopwright.features.memory.schema.corrections import Correction, Suspensions
from loopwright.features.memory.schema.entries import MemoryChange, MemoryLocation

_RECENT_SECONDS = 60 * 86400

logger = logging.getLogger(__name__)


class Corrections:
    """Each method may be repeated. An untrusted run's corrections need no approval: they are the owner's."""

    def __init__(self, store: Store, home: Path, secrets: Callable[[CommandEnvironment], list[str]]) -> None:
        self._store, self._home, self._secrets = store, home, secrets
        self._repository = MemoryRepository(store)

    async def after_run(self, key: str, run: RunStatus) -> None:
        spec = await self._store.spec(key)
        steering = await self._store.read(lambda tx: tx.controls.get(key).steering)
        for correction in logic.said_during(spec, run, steering):
            await self._note(key, spec, correction)

    async def discarded(self, key: str, run_id: str, reason: str) -> None:
        """Raise `LoopwrightError`, having changed nothing, if memory does not take the reason."""
        spec = await self._store.spec(key)
        correction = logic.correction(spec, run_id, "discard", reason)
        change = await self._quote(key, spec, correction, attempt=str(time.time()))
        if not logic.lesson_in(change):
            await self._repository.reject(change)
            raise LoopwrightError(change.note)
        await self._keep(key, spec, correction, change)
        await self._suspend(key, spec, f"run {run_id} was discarded", facts_too=True)

    async def before_run(self, spec: Spec) -> None:
        """Look for merges first, since a run often follows one at once."""
        found = await self._recent(spec.site.origin)
        if keys := [work.key for work, fate, _ in found if fate not in TAKEN]:
            await refresh_fates(self._store, self._home, keys)
        if found:
            await self.from_fates(spec.site.origin)

    async def from_fates(self, repo: str | None = None) -> None:
        """Note the edits of merged results, and suspend or restore what the others taught."""
        for work, fate, is_suspended in await self._recent(repo):
            try:
                if is_suspended != (fate == "discarded"):
                    # A deleted branch may be no verdict, and facts are checked when they are used.
                    why = "" if is_suspended else f"run {work.run.id} was discarded"
                    await self._suspend(work.key, await self._store.spec(work.key), why, facts_too=False)
                if fate == "edited" and (patch := await self._store.read(edits_of, work.key)):
                    spec = await self._store.spec(work.key)
                    lines = logic.changed_lines(patch.decode(errors="replace"), only_added=spec.untrusted)
                    await self._note(work.key, spec, logic.correction(spec, work.run.id, "edits", lines))
            except (LoopwrightError, OSError) as error:
                logger.debug("Nothing is learned from the fate of %s for now: %s", work.run.id, error)

    async def _recent(self, repo: str | None) -> list[tuple[Work, Fate, bool]]:
        return await self._store.read(recent_results, time.time() - _RECENT_SECONDS, repo)

    async def _note(self, key: str, spec: Spec, correction: Correction) -> None:
        is_noted = await self._store.read(lambda tx: bool(tx.results.get(key, Correction, correction.name)))
        if not is_noted:
            change = await self._quote(key, spec, correction) if spec.options.learn else None
            await self._keep(key, spec, correction, change)

    async def _quote(self, key: str, spec: Spec, correction: Correction, attempt: str = "") -> MemoryChange:
        secrets = self._secrets(spec.site)
        correction.task, correction.words = mask(correction.task, secrets), mask(correction.words, secrets)
        edits, job = [logic.quoted(correction, today())], f"{key}/{correction.name}{attempt}"
        (change,) = await self._repository.apply(self._place(spec), edits, correction.run, job, secrets)
        return change

    async def _keep(self, key: str, spec: Spec, correction: Correction, change: MemoryChange | None) -> None:
        """With learning off, this only marks it as seen."""
        if change and spec.options.learn:
            correction.lesson = logic.lesson_in(change)
        else:
            correction.words = ""

        def keep(tx: Tx) -> None:
            tx.results.put(key, correction, correction.name)
            if change:
                tx.records.note(key, "memory", change.summary)

        await self._store.write_in(key, keep)

    async def _suspend(self, key: str, spec: Spec, why: str, facts_too: bool) -> None:
        """With no `why`, restore what the chain's runs taught."""
        chain, place = await self._store.read(chain_of, key), self._place(spec)
        before = await self._store.read(lambda tx: tx.results.get(key, Suspensions) or Suspensions())
        after = Suspensions(changes=before.changes + (1 if before.is_in_force != bool(why) else 2))
        ids, began = {run.id for run in chain}, chain[0].started_at
        since = began.astimezone().date() if began else today()
        edits = logic.suspensions(await self._repository.read(place), ids, since, why, facts_too)
        changes = await self._repository.apply(place, edits, chain[-1].id, f"{key}/suspend/{after.changes}")
        for change in changes:
            await self._store.note(key, "memory", change.summary)
        for state in ("pending", "candidate") if facts_too else ():
            for change in await self._store.memory_changes(place.origin, state, None):
                if change.run in ids and not (change.after and change.after.source):
                    await self._repository.reject(change)
        await self._store.put_result(key, after)

    def _place(self, spec: Spec) -> MemoryLocation:
        """Another host may have run it, in its own clone."""
        if not (url := spec.site.url):
            return spec.place
        return MemoryLocation(repo=folder_of(self._home, url), on="branch", url=url)
