"""Writes, rechecks and tidies memory, with no model."""

import asyncio
from datetime import timedelta

from loopwright.activities.memory.checking import FactChecker
from loopwright.activities.runtime.defining import implements
from loopwright.adapters.browser.images import screenshot_files
from loopwright.adapters.store.database import Store, Tx
from loopwright.adapters.store.locks import memory_lock
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.runs.spec import Spec
from loopwright.features.memory.io.credit import read_credits
from loopwright.features.memory.io.folders import locked
from loopwright.features.memory.io.repository import MemoryRepository
from loopwright.features.memory.io.screenshots import keep_screenshot
from loopwright.features.memory.io.writer import MemoryWriter, today
from loopwright.features.memory.logic import upkeep
from loopwright.features.memory.logic.evidence import evidence_of, proof_key
from loopwright.features.memory.logic.rechecks import with_standings
from loopwright.features.memory.schema import distill as schema
from loopwright.features.memory.schema.entries import Memory, Proof


class UpkeepActivities:
    def __init__(
        self, store: Store, repository: MemoryRepository, writer: MemoryWriter, checker: FactChecker
    ) -> None:
        self._store, self._repository, self._writer, self._checker = store, repository, writer, checker

    @implements(schema.ACCEPT_SCREENSHOTS)
    async def accept_screenshots(self, run: str) -> None:
        """Keep the screenshots of a successful run in memory."""
        spec = await self._store.spec(run)
        status = await self._store.status(run)
        if spec.untrusted:
            return await self._warn(run, "the run read text from outside.")
        kept = []
        for name, data in (await self._store.read(screenshot_files, status.criteria)).items():
            try:
                async with locked(spec.place.repo):
                    await asyncio.to_thread(keep_screenshot, spec.place, name, data)
                kept.append(name)
            except LoopwrightError as error:
                await self._warn(run, str(error))
        if kept:
            edit = upkeep.pointer(kept, await self._repository.read(spec.place), status.id, today())
            await self._writer.write(run, "screenshots", [edit])
        return None

    async def _warn(self, run: str, why: str) -> None:
        await self._store.note(run, "warning", f"A screenshot was not kept in memory: {why}")

    @implements(schema.CLAIM_DREAM)
    async def claim_dream(self, run: str) -> bool:
        """Return True for only one of the runs that end while consolidation (a dream) is due."""
        spec = await self._store.spec(run)
        memory, repo = await self._repository.read(spec.place), spec.place.origin

        def claim(tx: Tx) -> bool:
            if due := upkeep.dream_is_due(memory, tx.memory.runs_since_dream(repo), spec.options.dream_every):
                tx.memory.mark_dream(repo)
            return due

        return await self._store.write_under(memory_lock(repo), claim)

    @implements(schema.TIDY_MEMORY)
    async def tidy_memory(self, run: str) -> None:
        spec = await self._store.spec(run)
        await self._expire(run)
        credits = await read_credits(self._store, spec.place.origin)
        memory = await self._repository.read(spec.place)
        edits = upkeep.tidied(memory, credits, await self._held(spec, memory))
        await self._writer.write(run, "tidy", edits, quotes_run=False)
        await self._store.mark_dream(spec.place.origin)

    @implements(schema.GATHER_FACTS)
    async def gather_facts(self, run: str) -> schema.GatheredProposals:
        memory = await self._repository.read((await self._store.spec(run)).place)
        facts = [
            schema.Proposal(kind="fact", target=entry.id, text="", command=proof.command, shows=proof.shows)
            for entry in memory.all_entries
            if (proof := evidence_of(entry))
        ]
        ref = await self._store.put(schema.Distilled(proposals=facts))
        return schema.GatheredProposals(proposals=ref, count=len(facts), has_proofs=bool(facts))

    @implements(schema.WRITE_RECHECK)
    async def write_recheck(self, examination: schema.Examination) -> None:
        spec, ref = await self._store.spec(examination.run), examination.at_base
        facts = (await self._store.load(examination.proposals, schema.Distilled)).proposals
        ran = (await self._store.load(ref, schema.ProofRuns)).runs if ref else {}
        proofs = [Proof(command=fact.command, shows=fact.shows) for fact in facts]
        runs = {proof_key(proofs[index]): run for index, run in ran.items()}
        await self._checker.record(spec, examination.run, examination.job, spec.base, runs)
        unchecked = [facts[index].target for index, run in ran.items() if run.unchecked]
        memory = await self._repository.read(spec.place)
        await self._checker.report(spec, examination.run, memory, runs, unchecked)
        await self._expire(examination.run)

    async def _expire(self, run: str) -> None:
        spec = await self._store.spec(run)
        credits = await read_credits(self._store, spec.place.origin)
        before = today() - timedelta(seconds=spec.options.memory_expiry)
        memory = await self._repository.read(spec.place)
        edits = upkeep.expired(memory, credits, await self._held(spec, memory), before)
        await self._writer.write(run, "expiry", edits, quotes_run=False)

    async def _held(self, spec: Spec, memory: Memory) -> upkeep.Held:
        known = with_standings(memory, await self._store.evidence_standings(spec.place.origin))
        return {entry.id: entry.confirmed for entry in known.all_entries if entry.confirmed}
