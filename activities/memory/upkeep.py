"""Writes, rechecks and tidies memory, with no model."""

import asyncio
from datetime import timedelta

from loopwright.activities.runtime.defining import implements
from loopwright.adapters.browser.images import screenshot_files
from loopwright.adapters.host.machine import Host
from loopwright.adapters.store.database import Store, Tx
from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.memory.io.folders import locked
from loopwright.features.memory.io.repository import MemoryRepository
from loopwright.features.memory.io.writer import MemoryWriter, today
from loopwright.features.memory.io.writing import keep_screenshot
from loopwright.features.memory.logic import upkeep
from loopwright.features.memory.logic.rechecks import rechecked
from loopwright.features.memory.schema import distill as schema


class UpkeepActivities:
    def __init__(self, store: Store, repository: MemoryRepository, writer: MemoryWriter, host: Host) -> None:
        self._store, self._repository, self._writer, self._host = store, repository, writer, host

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

        return await self._store.write(claim)

    @implements(schema.TIDY_MEMORY)
    async def tidy_memory(self, run: str) -> None:
        spec = await self._store.spec(run)
        await self._expire(run)
        last_used = await self._store.memory_last_used(spec.place.origin, spec.untrusted)
        edits = upkeep.tidied(await self._repository.read(spec.place), last_used)
        await self._writer.write(run, "tidy", edits, quotes_run=False)
        await self._store.mark_dream(spec.place.origin)

    @implements(schema.GATHER_FACTS)
    async def gather_facts(self, run: str) -> schema.GatheredProposals:
        memory = await self._repository.read((await self._store.spec(run)).place)
        facts = [
            schema.Proposal(
                kind="fact", target=entry.id, text="", command=entry.proof.command, shows=entry.proof.shows
            )
            for entry in memory.entries
            if entry.section == "facts" and entry.proof
        ]
        ref = await self._store.put(schema.Distilled(proposals=facts))
        return schema.GatheredProposals(proposals=ref, count=len(facts), has_proofs=bool(facts))

    @implements(schema.WRITE_RECHECK)
    async def write_recheck(self, examination: schema.Examination) -> None:
        place = (await self._store.spec(examination.run)).place
        facts = (await self._store.load(examination.proposals, schema.Distilled)).proposals
        ref = examination.at_base
        ran = (await self._store.load(ref, schema.ProofRuns)).runs if ref else {}
        entries, edits = {entry.id: entry for entry in (await self._repository.read(place)).entries}, []
        for index, run in ran.items():
            entry = entries.get(facts[index].target)
            # A refresh may be at an old commit, where a failure says nothing about today.
            counts = examination.job == "recheck" or (run.held and not (entry and entry.only_on))
            if counts and entry and entry.proof and entry.proof.command == facts[index].command:
                waits = await asyncio.to_thread(self._host.is_unmerged, place.repo, entry.only_on)
                edits.append(rechecked(entry, run, waits, today()))
        await self._writer.write(
            examination.run, examination.job, list(filter(None, edits)), quotes_run=False
        )
        await self._expire(examination.run)

    async def _expire(self, run: str) -> None:
        spec = await self._store.spec(run)
        last_used = await self._store.memory_last_used(spec.place.origin, spec.untrusted)
        before = today() - timedelta(seconds=spec.options.memory_expiry)
        memory = await self._repository.read(spec.place)
        await self._writer.write(run, "expiry", upkeep.expired(memory, last_used, before), quotes_run=False)
