"""The memory tools of an agent."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import clip
from loopwright.domain.runs.spec import Spec
from loopwright.features.evals.logic.suites import is_suite_file
from loopwright.features.memory.logic.search import Document, rank
from loopwright.features.memory.schema.distill import MemoryCall, Proposal, ReadSkill, Remember, SearchMemory

if TYPE_CHECKING:
    from loopwright.adapters.store.database import Store
    from loopwright.features.memory.io.repository import MemoryRepository

_HITS = 8
_PAST_RUNS = 500


class MemoryAccess:
    def __init__(self, store: Store, library: MemoryRepository) -> None:
        self._store, self._library = store, library

    async def answer(self, spec: Spec, run: str, key: str, call: MemoryCall) -> str:
        match call:
            case SearchMemory(query=query):
                return await self._search(spec, run, query)
            case ReadSkill(name=name, file=file):
                place = spec.reads or spec.place
                if file and is_suite_file(await self._library.skill_file(place, name), file):
                    raise LoopwrightError("A Skill's suite is kept from agents.")
                text = await self._library.skill_file(place, name, file)
                await self._used(spec, run, [f"skill:{name}"])
                return text
            case Remember():
                proposal = Proposal(**call.model_dump())
                await self._store.write(
                    lambda tx: tx.proposals.put(run, key, [proposal], f"{call.kind}: {call.text}")
                )
                return "Noted as a proposal. It is checked when the run ends."

    async def _search(self, spec: Spec, run: str, query: str) -> str:
        place = spec.reads or spec.place
        past = await self._store.read(lambda tx: tx.records.past(place.origin, _PAST_RUNS))
        documents = [
            *await self._library.documents(place),
            *(Document(id="", source="an earlier run", text=text) for _, text in past),
        ]
        hits = await asyncio.to_thread(rank, query, documents, _HITS)
        await self._used(spec, run, [hit.id for hit in hits if hit.id])
        return "\n\n".join(f"[{hit.source}]\n{clip(hit.text, 1800)}" for hit in hits) or "Nothing matches."

    async def _used(self, spec: Spec, run: str, ids: list[str]) -> None:
        await self._store.write(lambda tx: tx.memory.record_used((spec.reads or spec.place).origin, run, ids))
