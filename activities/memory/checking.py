"""Runs the evidence of the facts that an agent is about to get, and records what it showed."""

import asyncio
from collections.abc import Callable, Collection, Iterable

from loopwright.activities.runtime.dependencies import SharedAdapters
from loopwright.adapters.store.database import Tx
from loopwright.domain.common.errors import LoopwrightError, Moved
from loopwright.domain.common.secrets import mask
from loopwright.domain.common.text import digest
from loopwright.domain.runs.spec import Spec
from loopwright.domain.workspace.environment import Workspace
from loopwright.features.memory.io.evidence import Allowance, EvidenceRunner, files_digest, is_main_line
from loopwright.features.memory.io.repository import MemoryRepository
from loopwright.features.memory.io.writer import MemoryWriter, today
from loopwright.features.memory.logic import rechecks
from loopwright.features.memory.logic.checked import assuming
from loopwright.features.memory.logic.evidence import is_demoted, proof_key
from loopwright.features.memory.logic.rechecks import Runs
from loopwright.features.memory.schema.distill import ProofRun
from loopwright.features.memory.schema.entries import Memory, Proof

SECONDS_FOR_ALL, SECONDS_FOR_EACH = 60.0, 30.0


class FactChecker:
    def __init__(self, shared: SharedAdapters, repository: MemoryRepository) -> None:
        self._store, self._mirrors, self._host = shared.store, shared.mirrors, shared.host
        self._repository, self._writer = repository, MemoryWriter(shared.store, repository, shared.secrets)
        self._runner = EvidenceRunner(shared.store, shared.worktrees, shared.mirrors)

    async def check(
        self, spec: Spec, run: str, memory: Memory, choose: Callable[[Runs], Iterable[str]]
    ) -> Runs:
        """Run the evidence behind the entries that `choose` names, given the outcomes so far.

        What fails makes room for other entries, so the choice is made again until all of it has been run.
        """
        each = min(spec.options.command_timeout, SECONDS_FOR_EACH)
        allowance = Allowance(each, min(SECONDS_FOR_ALL, spec.options.limits.timeout / 4))
        runs, considered = dict[str, ProofRun](), set[str]()
        while True:
            ids = list(await asyncio.to_thread(choose, assuming(memory, runs, held=True)))
            considered.update(ids)
            proofs = [p for p in rechecks.proofs_behind(memory, ids) if proof_key(p) not in runs]
            if not proofs:
                break
            runs |= await self._run(spec, run, proofs, allowance)
        if runs and not (spec.site.sealed or spec.site.stranger_run):
            await self._record_or_warn(spec, run, runs)
        await self.report(spec, run, memory, runs, considered)
        return runs

    async def report(self, spec: Spec, run: str, memory: Memory, runs: Runs, ids: Collection[str]) -> None:
        if lines := rechecks.report(memory, runs, ids):
            secrets = self._writer.secrets(spec.site)
            await self._store.write_in(run, _note_once, run, [mask(line, secrets) for line in lines])

    async def record(self, spec: Spec, run: str, job: str, commit: str, runs: Runs) -> None:
        """Keep confirmations in the store. Change memory only for the main line, or for `memory recheck`."""
        place, counts = spec.place, job == "recheck"
        if not counts:
            files = await files_digest(self._mirrors, spec.site, commit)
            counts = await asyncio.to_thread(is_main_line, spec.site, files, place.on == "checkout")
        await self._store.note_evidence(place.origin, dict(runs), counts)
        if not (counts and (spec.options.learn or job == "recheck")):
            return
        memory = await self._repository.read(place)
        branches = {entry.only_on for entry in memory.all_entries if entry.only_on}
        unmerged = [b for b in branches if await asyncio.to_thread(self._host.is_unmerged, place.repo, b)]
        if edits := rechecks.rechecked(memory, runs, unmerged, today()):
            await self._writer.write(run, job, edits, quotes_run=False)
        await self._withdraw_demotions(spec, runs)

    async def _run(self, spec: Spec, run: str, proofs: list[Proof], allowance: Allowance) -> Runs:
        """A revision may merge other commits before its maker starts, so a fact must hold in each."""
        merged = (each for merge in spec.merges for each in (merge.commit, merge.into) if each)
        runs: dict[str, ProofRun] = {}
        for commit in dict.fromkeys((spec.start, *merged)):
            workspace = Workspace(
                key=f"{run}-evidence-{digest(commit)[:8]}", run=run, queue="", commit=commit
            )
            runs |= await self._runner.run(spec.site, workspace, proofs, allowance)
            proofs = [proof for proof in proofs if runs[proof_key(proof)].held]
        return runs

    async def _record_or_warn(self, spec: Spec, run: str, runs: Runs) -> None:
        try:
            # Runs on several commits are those of no one tree.
            await (
                self._store.note_evidence(spec.place.origin, dict(runs), False)
                if spec.merges
                else self.record(spec, run, "check", spec.start, runs)
            )
        except Moved:
            raise
        except (LoopwrightError, OSError) as error:
            await self._store.note(run, "warning", f"Could not write to memory: {error}")

    async def _withdraw_demotions(self, spec: Spec, runs: Runs) -> None:
        """Nobody need be asked any longer about demoting a person's fact that holds again."""
        for change in await self._store.memory_changes(spec.place.origin, "pending"):
            run = change.after and is_demoted(change.after) and rechecks.run_of(change.after, runs)
            if run and run.held:
                await self._store.mark_memory_change(change, "skipped")


def _note_once(tx: Tx, run: str, lines: list[str]) -> None:
    for line in lines:
        if not tx.effects.result(key := f"{run}/withheld/{digest(line)}"):
            tx.effects.finish(key, "{}")
            tx.records.note(run, "memory", line)
