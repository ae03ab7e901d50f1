"""How entries and Skills are written in a prompt."""

import re
from collections.abc import Iterable

from loopwright.features.memory.logic.entry_text import details
from loopwright.features.memory.logic.layout import section_named
from loopwright.features.memory.schema.entries import LOADED_CAP, SKILL_FILE, TITLES, MemoryEntry, Skill

_HEADING_CAP = 100
_LEARNED_CAP = 2_000
_CUT = " […]"
_SKILL_CUT = "\n\n[Cut short. Use read_skill to read it all.]\n\n"
_ADVICE_TO_MERGE = re.compile(r" Next: merge \S+$")  # Release 0.1.0 wrote this, and it goes stale.
_PROVENANCE: dict[str, object] = {"cites": [], "date": None, "confirmed": None, "run": None}


def title(entry: MemoryEntry) -> str:
    if skill := SKILL_FILE.fullmatch(entry.file):
        return f"{TITLES.get(entry.section, 'Notes')}, in the Skill {skill[1]}"
    heading = clipped(entry.heading, _HEADING_CAP)
    if entry.section == "other" or section_named(heading):
        return heading or "Notes"
    return f"{TITLES[entry.section]}: {heading}".removesuffix(": ")


def shown(entry: MemoryEntry, cap: int | None = None) -> str:
    """With a `cap` room is short, so the entry's date and citations are left out too."""
    unverified = entry.section == "facts" and not entry.verified
    # The marks come first, where clipping cannot drop them.
    mark = "(hypothesis) " if entry.hypothesis else "(unverified) " if unverified else ""
    mark += f"(only on the unmerged branch {entry.only_on}) " if entry.only_on else ""
    mark += "(owner) " if entry.source else ""
    unsaid = {"only_on": None, "source": ""} | (_PROVENANCE if cap else {})
    rest = details(entry.model_copy(update=unsaid))[entry.hypothesis :]
    if not entry.ours:
        rest = [line for line in rest if line in entry.raw]
    said = _ADVICE_TO_MERGE.sub("", entry.text) if entry.ours and entry.section == "session" else entry.text
    text = "\n  ".join([*f"- [{entry.id}] {mark}{said}".splitlines(), *rest])
    return clipped(text, cap) if cap else text


def under_headings(entries: list[MemoryEntry], cap: int | None = None) -> str:
    return grouped((title(entry), shown(entry, cap)) for entry in entries)


def grouped(titled: Iterable[tuple[str, str]]) -> str:
    groups: dict[str, list[str]] = {}
    for heading, text in titled:
        groups.setdefault(heading, []).append(text)
    return "\n\n".join("\n".join([f"## {heading}", *texts]) for heading, texts in groups.items())


def loaded_body(skill: Skill) -> str:
    """Clip a long Skill's body, but keep the learned entries at its end."""
    if len(skill.body) <= LOADED_CAP:
        return skill.body
    kept: list[MemoryEntry] = []
    tail = ""
    for entry in reversed(skill.entries):
        kept.insert(0, entry)
        longer = under_headings(kept, _LEARNED_CAP)
        if len(longer) > LOADED_CAP // 2:
            break
        tail = longer
    return skill.body[: LOADED_CAP - len(tail) - len(_SKILL_CUT)] + _SKILL_CUT + tail


def clipped(text: str, cap: int) -> str:
    return text if len(text) <= cap else text[: cap - len(_CUT)] + _CUT
