"""Records what agents look up in memory, which is what earns an entry or a Skill its credit."""

import asyncio

from loopwright.adapters.store.database import Store
from loopwright.domain.runs.options import RoleName
from loopwright.domain.runs.spec import Spec
from loopwright.features.memory.io.reading import MemoryReader
from loopwright.features.memory.logic.briefing_text import loaded_body
from loopwright.features.memory.logic.skills import read_skill
from loopwright.features.memory.schema.credit import SkillRead

_COME_AFTER_THE_WORK = ("verifier", "distiller")


class Uses:
    """The look-ups of one agent."""

    def __init__(self, store: Store, spec: Spec, run: str, role: RoleName) -> None:
        self._store, self._place, self._run = store, spec.reads or spec.place, run
        self._counts = role not in _COME_AFTER_THE_WORK

    async def found(self, ids: list[str]) -> None:
        """A search that finds a Skill shows only its description, which is no use of it yet."""
        if self._counts:
            entries = [each for each in ids if not each.startswith("skill:")]
            await self._store.record_memory_used(self._place.origin, self._run, entries)

    async def read(self, name: str, file: str | None, text: str) -> None:
        """`text` is what the agent was shown of the Skill, or of the `file` beside it."""
        if not self._counts:
            return None
        skill, repo = await asyncio.to_thread(MemoryReader(self._place).skill, name), self._place.origin
        if file and file.removeprefix("./") != "SKILL.md":
            return await self._store.record_memory_used(repo, self._run, [f"skill:{skill.name}"])
        shown = read_skill(text, skill.file, skill.path, [])
        read, entries = SkillRead(name=skill.name, body=loaded_body(shown)), [e.id for e in shown.entries]
        return await self._store.write_in(
            self._run, lambda tx: tx.memory.record_read(repo, self._run, read, entries)
        )
