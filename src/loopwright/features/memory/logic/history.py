"""The history of an entry, and the edits that undo a change."""

from collections.abc import Sequence

from loopwright.domain.common.base import Record
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import one_line
from loopwright.features.memory.schema import entries as schema
from loopwright.features.memory.schema.entries import MemoryChange, MemoryEdit, MemoryEntry, Section

_ADDED_TO: tuple[Section, ...] = ("facts", "rules", "failures", "lessons", "session")
_MOST_NAMED = 5


class EntryHistory(Record):
    """An entry, if it is still in memory, and the changes to it, newest first."""

    entry: MemoryEntry | None
    changes: list[MemoryChange]


def find_history(
    wanted: str, entries: Sequence[MemoryEntry], changes: Sequence[MemoryChange]
) -> EntryHistory:
    """Look up a change's id, an entry's id or a unique piece of text. `changes` are newest first."""
    if named := next((change for change in changes if change.id == wanted), None):
        ids = {entry.id for entry in named.entries}
        now = (entry for entry in entries if entry.id in ids and entry.file == named.file)
        return EntryHistory(entry=next(now, None), changes=[named])
    past = [entry for change in changes if change.state != "skipped" for entry in change.entries]
    found = _find_entry(wanted, entries, past)
    ids, own = {found.id}, []
    for change in changes:
        if change.file == found.file and ids & {entry.id for entry in change.entries}:
            own.append(change)
            ids |= {change.before.id} if change.before and found.section != "session" else set()
    return EntryHistory(entry=found if found in entries else None, changes=own)


def edits_to_undo(change: MemoryChange) -> list[MemoryEdit]:
    before, after = change.before, change.after
    if before and after and before.section == after.section:
        return [MemoryEdit(op="amend", file=change.file, target=after.id, entry=before)]
    removal = [MemoryEdit(op="retire", file=change.file, target=after.id)] if after else []
    return removal + ([MemoryEdit(op="add", file=change.file, entry=before)] if before else [])


def section_to_add_to(name: str) -> Section:
    for section in _ADDED_TO:
        title = schema.SECTION_NAMES[section].lower()
        if _plain(name) in (section, section.removesuffix("s"), title):
            return section
    raise LoopwrightError(f"{name!r} is not a section. Choose one of: {', '.join(_ADDED_TO)}.")


def _find_entry(wanted: str, entries: Sequence[MemoryEntry], past: Sequence[MemoryEntry]) -> MemoryEntry:
    if exact := next((entry for entry in (*entries, *past) if entry.id == wanted), None):
        return exact
    piece = _plain(wanted)
    for candidates in (entries, past) if piece else ():
        found = {(e.file, e.id): e for e in reversed(candidates) if piece in _plain(e.text)}
        if len(found) > 1:
            some = "".join(f"\n  {e.id}  {one_line(e.text, 80)}" for e in list(found.values())[:_MOST_NAMED])
            raise LoopwrightError(f"{len(found)} entries hold {wanted!r}. Name one by its id:{some}")
        if found:
            (only,) = found.values()
            return next((e for e in entries if (e.file, e.id) == (only.file, only.id)), only)
    raise LoopwrightError(
        f"No entry or change matches {wanted!r}. See `loopwright memory show` and `loopwright memory log`."
    )


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())
