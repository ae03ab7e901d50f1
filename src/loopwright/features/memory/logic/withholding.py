"""Keep entries from agents, together with the advice that rests on them."""

from collections.abc import Collection, Iterable

from loopwright.domain.common.text import unix_lines
from loopwright.features.memory.schema.entries import Memory, MemoryEntry


def without(memory: Memory, ids: Collection[str]) -> Memory:
    """Leave these entries out, also from the Skills' bodies. `state` stays the file's whole text."""
    if not ids:
        return memory
    skills = [
        skill.model_copy(
            update={
                "body": text_without(skill.body, (each for each in skill.entries if each.id in ids)),
                "entries": [each for each in skill.entries if each.id not in ids],
            }
        )
        for skill in memory.skills
    ]
    entries = [entry for entry in memory.entries if entry.id not in ids]
    return memory.model_copy(update={"entries": entries, "skills": skills})


def text_without(text: str, entries: Iterable[MemoryEntry]) -> str:
    for entry in entries:
        text = unix_lines(text).replace(entry.raw.strip(), "", 1)
    return text
