"""Writing memory, and keeping it true and small, with no model."""

from __future__ import annotations

import asyncio
from datetime import timedelta
from typing import TYPE_CHECKING

from loopwright.activities.runtime.defining import durable
from loopwright.domain.common.secrets import mask
from loopwright.features.memory.io.writer import MemoryWriter, today
from loopwright.features.memory.logic import upkeep
from loopwright.features.memory.schema.distill import (
    Distilled,
    DistillTask,
    Examination,
    GatheredProposals,
    ProofRuns,
    Proposal,
)

if TYPE_CHECKING:
    from loopwright.adapters.host.machine import Host
    from loopwright.adapters.store.database import Store, Tx
    from loopwright.features.memory.io.repository import MemoryRepository


class UpkeepActivities:
    def __init__(self, store: Store, library: MemoryRepository, scribe: MemoryWriter, host: Host) -> None:
        self._store, self._library, self._scribe, self._host = store, library, scribe, host

    @durable
    async def note_session(self, task: DistillTask) -> None:
        run = task.opened.run.key
        spec = await self._store.spec(run)
        status = await self._store.read(lambda tx: tx.records.status(run))
        status = status.model_copy(update=task.ending.model_dump() if task.ending else {})
        secrets = self._scribe.secrets(spec.site)
        status.goal, status.reason = mask(status.goal, secrets), mask(status.reason, secrets)
        for criterion in status.criteria:
            criterion.command = criterion.command and mask(criterion.command, secrets)
        doubt = "It comes from a run that read text from outside." if spec.untrusted else ""
        edits = upkeep.session_edits(status, await self._library.read(spec.place), today(), doubt)
        await self._scribe.write(run, "session", edits)

    @durable
    async def claim_dream(self, run: str) -> bool:
        """True for one run only, of those that end while a dream is due."""
        spec = await self._store.spec(run)
        memory, repo = await self._library.read(spec.place), spec.place.origin

        def claim(tx: Tx) -> bool:
            if due := upkeep.dream_is_due(memory, tx.memory.runs_since_dream(repo), spec.options.dream_every):
                tx.memory.mark_dream(repo)
            return due

        return await self._store.write(claim)

    @durable
    async def tidy_memory(self, run: str) -> None:
        place = (await self._store.spec(run)).place
        await self._expire(run)
        last_used = await self._store.read(lambda tx: tx.memory.last_used(place.origin))
        await self._scribe.write(run, "tidy", upkeep.tidied(await self._library.read(place), last_used))
        await self._store.write(lambda tx: tx.memory.mark_dream(place.origin))

    @durable
    async def gather_facts(self, run: str) -> GatheredProposals:
        memory = await self._library.read((await self._store.spec(run)).place)
        facts = [
            Proposal(
                kind="fact", target=entry.id, text="", command=entry.proof.command, shows=entry.proof.shows
            )
            for entry in memory.entries
            if entry.section == "facts" and entry.proof
        ]
        ref = await self._store.write(lambda tx: tx.blobs.put(Distilled(proposals=facts)))
        return GatheredProposals(proposals=ref, count=len(facts), has_proofs=bool(facts))

    @durable
    async def write_recheck(self, examination: Examination) -> None:
        place = (await self._store.spec(examination.run)).place
        facts = await self._store.read(lambda tx: tx.blobs.load(examination.proposals, Distilled).proposals)
        ref = examination.at_base
        ran = await self._store.read(lambda tx: tx.blobs.load(ref, ProofRuns).runs) if ref else {}
        entries, edits = {entry.id: entry for entry in (await self._library.read(place)).entries}, []
        for index, run in ran.items():
            entry = entries.get(facts[index].target)
            # A refresh may be at an old commit, where a failure says nothing about today.
            counts = examination.job == "recheck" or (run.held and not (entry and entry.only_on))
            if counts and entry and entry.proof and entry.proof.command == facts[index].command:
                waits = await asyncio.to_thread(self._host.is_unmerged, place.repo, entry.only_on)
                edits.append(upkeep.rechecked(entry, run, waits, today()))
        await self._scribe.write(examination.run, examination.job, [edit for edit in edits if edit])
        await self._expire(examination.run)

    async def _expire(self, run: str) -> None:
        spec = await self._store.spec(run)
        last_used = await self._store.read(lambda tx: tx.memory.last_used(spec.place.origin))
        before = today() - timedelta(seconds=spec.options.memory_expiry)
        await self._scribe.write(
            run, "expiry", upkeep.expired(await self._library.read(spec.place), last_used, before)
        )
