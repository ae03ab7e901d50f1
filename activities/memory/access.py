"""How a run reads memory: its briefing and its agents' tools. This implements the core's `RunMemory`."""

import asyncio

from loopwright.adapters.store.database import Store, Tx
from loopwright.domain.common.base import Ref
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import clip, plural
from loopwright.domain.runs.spec import Spec
from loopwright.features.evals.logic.suites import is_suite_file
from loopwright.features.memory.io.reading import add_starter, design_tokens
from loopwright.features.memory.io.repository import MemoryRepository
from loopwright.features.memory.io.screenshots import accepted_screenshots
from loopwright.features.memory.logic.briefing import consult
from loopwright.features.memory.logic.proposals import from_file_edit
from loopwright.features.memory.logic.search import Document, rank
from loopwright.features.memory.logic.withholding import in_force
from loopwright.features.memory.schema.distill import MemoryCall, Proposal, ReadSkill, Remember, SearchMemory
from loopwright.features.memory.schema.entries import Memory, MemoryLocation

_HITS = 8
_PAST_RUNS = 500


class MemoryAccess:
    def __init__(self, store: Store, repository: MemoryRepository) -> None:
        self._store, self._repository = store, repository

    async def brief(self, key: str, spec: Spec, starter_skill: str) -> None:
        try:
            memory = await self._repository.read(spec.reads or spec.place)
        except (LoopwrightError, OSError) as error:
            memory = Memory(warnings=[f"Memory could not be read: {error}"])
        if starter_skill:
            add_starter(memory, starter_skill)
        briefing = await asyncio.to_thread(consult, in_force(memory), spec.shown_goal)

        def keep(tx: Tx) -> Ref:
            tx.memory.record_given(spec.place.origin, key, briefing.given)
            return tx.blobs.put(briefing)

        spec.briefing = await self._store.write(keep)
        spec.subjects += [f"skill:{name}" for name in briefing.loaded]
        spec.warnings += memory.warnings[:10]
        if briefing.given:
            entries = plural(sum(not given.startswith("skill:") for given in briefing.given), "note")
            spec.consulted = ", and the Skill ".join([f"Started from {entries} in memory", *briefing.loaded])

    async def answer(self, spec: Spec, run: str, key: str, call: MemoryCall) -> str:
        match call:
            case SearchMemory(query=query):
                return await self._search(spec, run, query)
            case ReadSkill(name=name, file=file):
                place = spec.reads or spec.place
                if file and is_suite_file(await self._repository.skill_file(place, name), file):
                    raise LoopwrightError("A Skill's suite is kept from agents.")
                text = await self._repository.skill_file(place, name, file)
                await self._used(spec, run, [f"skill:{name}"])
                return text
            case Remember():
                proposal = Proposal(**call.model_dump())
                await self._store.put_proposals(
                    run, key, [proposal], f"Proposed as a {call.kind}: {call.text}"
                )
                return "Noted as a proposal. It is checked when the run ends."

    def design_tokens(self, location: MemoryLocation) -> dict[str, str]:
        return design_tokens(location)

    def accepted_screenshots(self, location: MemoryLocation, names: set[str]) -> dict[str, bytes]:
        return accepted_screenshots(location, names)

    def proposals_in_edit(self, path: str, before: str, after: str) -> list[Proposal]:
        return from_file_edit(path, before, after)

    async def _search(self, spec: Spec, run: str, query: str) -> str:
        place = spec.reads or spec.place
        most = 0 if spec.site.stranger_run else _PAST_RUNS
        past = await self._store.past_runs(place.origin, most, spec.untrusted)
        documents = [
            *await self._repository.documents(place),
            *(Document(id="", source="an earlier run", text=text) for _, text in past),
        ]
        hits = await asyncio.to_thread(rank, query, documents, _HITS)
        await self._used(spec, run, [hit.id for hit in hits if hit.id])
        return "\n\n".join(f"[{hit.source}]\n{clip(hit.text, 1800)}" for hit in hits) or "Nothing matches."

    async def _used(self, spec: Spec, run: str, ids: list[str]) -> None:
        await self._store.record_memory_used((spec.reads or spec.place).origin, run, ids)
