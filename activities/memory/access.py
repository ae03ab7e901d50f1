"""How a run reads memory: its briefing and its agents' tools. This implements the core's `RunMemory`."""

import asyncio
import contextlib

from loopwright.activities.memory.briefings import Briefings, draft_briefing, started_from
from loopwright.activities.memory.checking import FactChecker
from loopwright.activities.memory.uses import Uses
from loopwright.activities.runtime.dependencies import SharedAdapters
from loopwright.adapters.host.files import decode
from loopwright.adapters.store.database import Tx
from loopwright.domain.common.base import Ref
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import clip
from loopwright.domain.runs.options import RoleName
from loopwright.domain.runs.spec import Spec
from loopwright.features.evals.logic.suites import is_suite_file
from loopwright.features.memory.io.credit import read_credits
from loopwright.features.memory.io.reading import add_starter, design_tokens
from loopwright.features.memory.io.repository import MemoryRepository
from loopwright.features.memory.io.screenshots import accepted_screenshots
from loopwright.features.memory.logic.checked import EARLIER_RUN, Screen, may_hold_entries
from loopwright.features.memory.logic.proposals import from_file_edit
from loopwright.features.memory.logic.rechecks import Runs
from loopwright.features.memory.logic.search import Document, rank
from loopwright.features.memory.logic.state_file import read_entries
from loopwright.features.memory.schema.distill import MemoryCall, Proposal, ReadSkill, Remember, SearchMemory
from loopwright.features.memory.schema.entries import STATE, Briefing, Memory, MemoryEntry, MemoryLocation
from loopwright.features.memory.schema.evidence import BriefingSource

_HITS = 8
_PAST_RUNS = 500


class MemoryAccess:
    def __init__(self, shared: SharedAdapters, repository: MemoryRepository) -> None:
        self._store, self._mirrors, self._repository = shared.store, shared.mirrors, repository
        self._checker = FactChecker(shared, repository)
        self._briefings = Briefings(shared.store, shared.effects, self._checker)

    async def brief(self, key: str, spec: Spec, starter_skill: str) -> None:
        memory = await self._read(spec)
        if starter_skill:
            add_starter(memory, starter_skill)
        size = spec.options.briefing_size
        source = BriefingSource(memory=memory, goal=spec.shown_goal, skill=starter_skill, size=size)
        briefing = await draft_briefing(
            self._store, source, await read_credits(self._store, spec.place.origin)
        )
        given = [] if briefing.source else briefing.given  # Otherwise the check decides what is given.

        def keep(tx: Tx) -> Ref:
            tx.memory.record_given(spec.place.origin, key, given)
            return tx.blobs.put(briefing)

        spec.briefing = await self._store.write_in(key, keep)
        spec.subjects += [f"skill:{name}" for name in briefing.loaded]
        spec.warnings += memory.warnings[:10]
        spec.consulted = started_from(briefing) if given else ""

    async def checked(self, spec: Spec, run: str) -> Briefing | None:
        if not spec.briefing:
            return None
        return await self._briefings.checked(spec, run, await self._store.load(spec.briefing, Briefing))

    async def screen(self, spec: Spec, run: str, asked: str, text: str) -> str:
        if not may_hold_entries(asked, text):
            return text
        committed = await self._mirrors.read(spec.site.mirror, spec.start, STATE)
        older = list[MemoryEntry]()
        with contextlib.suppress(LoopwrightError):  # It is not text.
            older = await asyncio.to_thread(read_entries, decode(committed or b"").text)
        return await self._screened(spec, run, Screen(await self._read(spec), older), text)

    async def answer(self, spec: Spec, run: str, key: str, call: MemoryCall, role: RoleName) -> str:
        uses = Uses(self._store, spec, run, role)
        match call:
            case SearchMemory(query=query):
                return await self._search(spec, run, uses, query)
            case ReadSkill(name=name, file=file):
                text = await self.skill(spec, run, name, file)
                await uses.read(name, file, text)
                return text
            case Remember():
                proposal = Proposal(**call.model_dump())
                await self._store.put_proposals(
                    run, key, [proposal], f"Proposed as a {call.kind}: {call.text}"
                )
                if call.kind == "fact" and not call.command.strip():
                    return "This will be dropped: a fact needs a `command`. Propose it again with one."
                return "Noted as a proposal. It is checked when the run ends."

    async def skill(self, spec: Spec, run: str, name: str, file: str | None = None) -> str:
        place = spec.reads or spec.place
        if file and is_suite_file(await self._repository.skill_file(place, name), file):
            raise LoopwrightError("A Skill's suite is kept from agents.")
        text = await self._repository.skill_file(place, name, file)
        return await self._screened(spec, run, Screen(await self._read(spec)), text)

    def design_tokens(self, location: MemoryLocation) -> dict[str, str]:
        return design_tokens(location)

    def accepted_screenshots(self, location: MemoryLocation, names: set[str]) -> dict[str, bytes]:
        return accepted_screenshots(location, names)

    def proposals_in_edit(self, path: str, before: str, after: str) -> list[Proposal]:
        return from_file_edit(path, before, after)

    async def _read(self, spec: Spec) -> Memory:
        try:
            return await self._repository.read(spec.reads or spec.place)
        except (LoopwrightError, OSError) as error:
            return Memory(warnings=[f"Memory could not be read: {error}"])

    async def _screened(self, spec: Spec, run: str, screen: Screen, text: str) -> str:
        if not (quoted := await asyncio.to_thread(screen.quoted, text)):
            return text
        runs = await self._checker.check(spec, run, screen.memory, lambda _: quoted)
        return await asyncio.to_thread(screen.apply, text, runs)

    async def _search(self, spec: Spec, run: str, uses: Uses, query: str) -> str:
        place = spec.reads or spec.place
        most = 0 if spec.site.stranger_run else _PAST_RUNS
        past = await self._store.past_runs(place.origin, most, spec.untrusted)
        documents = [
            *await self._repository.documents(place),
            *(Document(id="", source=EARLIER_RUN, text=text) for _, text in past),
        ]
        screen = Screen(await self._read(spec))

        def hits(runs: Runs) -> list[Document]:
            return rank(query, screen.documents(documents, runs), _HITS)

        def entries(runs: Runs) -> list[str]:
            return [each for hit in hits(runs) for each in (hit.id, *screen.quoted(hit.text))]

        runs = await self._checker.check(spec, run, screen.memory, entries)
        found = await asyncio.to_thread(lambda: [(hit, screen.passage(hit, runs)) for hit in hits(runs)])
        await uses.found([hit.id for hit, text in found if hit.id and text])
        shown = (f"[{hit.source}]\n{clip(text, 1800)}" for hit, text in found if text)
        return "\n\n".join(shown) or "Nothing matches."
