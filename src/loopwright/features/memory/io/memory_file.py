"""One of memory's files, together with the notes about it."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files

from loopwright.adapters.host.files import Decoded, decode
from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.memory.logic.conflicts import UNRESOLVED, first_conflict, without_markers
from loopwright.features.memory.logic.lint import Problem
from loopwright.features.memory.logic.notes import Note
from loopwright.features.memory.logic.overlay import Place, overlaid
from loopwright.features.memory.logic.skills import new_skill, skill_slug
from loopwright.features.memory.schema.entries import SKILL_FILE


@dataclass(frozen=True)
class MemoryFile:
    """A file as it is stored, and as it reads with its notes applied and any conflict markers left out."""

    file: str
    data: bytes | None
    decoded: Decoded
    notes: list[Note]
    text: str
    places: Mapping[str, Place]

    @property
    def own_text(self) -> str:
        return self.decoded.text

    @property
    def conflict(self) -> int:
        return first_conflict(self.own_text)

    @property
    def orphaned(self) -> bool:
        """It is a Skill that has been deleted or renamed since its notes were written."""
        return bool(self.notes) and not self.text

    @property
    def faults(self) -> list[Problem]:
        if self.orphaned:
            message = f"There is no {self.file}. Correct `file`, or delete the note."
            return [Problem(note.path, 1, message) for note in self.notes]
        return [Problem(self.file, line, UNRESOLVED)] if (line := self.conflict) else []


def with_notes(file: str, data: bytes | None, notes: list[Note]) -> MemoryFile:
    decoded = decode(data or b"")
    base, applied = without_markers(decoded.text), notes
    if notes and SKILL_FILE.fullmatch(file) and not base.strip():
        description = next((note.description for note in notes if note.description), "")
        base, applied = (skill_start(file, description), notes) if description else ("", [])
    return MemoryFile(file, data, decoded, notes, *overlaid(base, file, applied))


def skill_start(file: str, description: str) -> str:
    """Return the text of a Skill that has no entry yet."""
    name = file.split("/")[-2]
    if skill_slug(name) != name:
        raise LoopwrightError(f"{name!r} cannot name a Skill. Use `{skill_slug(name)}`.")
    return starter_text(name) or new_skill(name, description)


def starter_text(name: str) -> str | None:
    file = files("loopwright.prompts").joinpath("skills", name, "SKILL.md")
    return file.read_text(encoding="utf-8") if file.is_file() else None
