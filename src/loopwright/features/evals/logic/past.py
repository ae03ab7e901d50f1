"""Memory as it was at an earlier time. Whatever cannot be shown to be that old is left out."""

from dataclasses import dataclass, field
from datetime import datetime

from loopwright.features.evals.logic.copies import MemoryCopy
from loopwright.features.memory.logic.skills import new_skill
from loopwright.features.memory.logic.state_file import apply_edit, read_entries
from loopwright.features.memory.schema.entries import (
    SKILL_FILE,
    MemoryChange,
    MemoryEdit,
    MemoryEntry,
    takes_entries,
)


@dataclass(frozen=True)
class Past:
    """The evidence of what was known at `moment`."""

    moment: datetime
    texts: dict[str, str] = field(default_factory=dict)
    """The files that were committed by then, or that nothing has written to since."""
    changes: list[MemoryChange] = field(default_factory=list)
    """All applied changes, oldest first."""

    def of(self, memory: MemoryCopy) -> MemoryCopy:
        files = {}
        for file, text in memory.files.items():
            then = self.texts.get(file, "")
            if takes_entries(file) and then != text:
                then = _with_entries(then, file, self._known(file, read_entries(text, file)))
            if then:
                files[file] = then
        return MemoryCopy(files=files)

    def _known(self, file: str, now: list[MemoryEntry]) -> list[MemoryEntry]:
        """Return the entries as the log had them then, and those that it lacks but that are dated earlier."""
        changes = [change for change in self.changes if change.file == file]
        logged: dict[str, MemoryEntry] = {}
        for change in (change for change in changes if change.at <= self.moment):
            logged.pop(change.before.id if change.before else "", None)
            logged |= {change.after.id: change.after} if change.after else {}
        later = {entry.id for change in changes if change.at > self.moment for entry in change.entries}
        # The log never hears of an entry that a person deletes.
        accounted_for = later | {entry.id for entry in now}
        dated = [e for e in now if e.id not in later and e.id not in logged and self._is_dated_earlier(e)]
        return [*(entry for entry in logged.values() if entry.id in accounted_for), *dated]

    def _is_dated_earlier(self, entry: MemoryEntry) -> bool:
        """A person can reword an entry and keep its date, and confirming one can replace its evidence."""
        last = entry.confirmed or entry.date
        return entry.ours and last is not None and last < self.moment.date()


def with_lessons(past: MemoryCopy, pinned: MemoryCopy, now: MemoryCopy) -> MemoryCopy:
    """Add what the evaluation itself has learned since it pinned memory, from cases that are no newer."""
    files = dict(past.files)
    for file, text in now.files.items():
        if takes_entries(file) and text != pinned.files.get(file):
            old = {entry.id for entry in read_entries(pinned.files.get(file, ""), file)}
            new = [entry for entry in read_entries(text, file) if entry.id not in old]
            then = _with_entries(files.get(file, ""), file, new) if file in pinned.files else text
            files |= {file: then} if then else {}
    return MemoryCopy(files=files)


def _with_entries(text: str, file: str, entries: list[MemoryEntry]) -> str:
    if entries and not text and (skill := SKILL_FILE.fullmatch(file)):
        text = new_skill(skill[1], "")  # Its description may be newer than its entries.
    for entry in entries:
        text = apply_edit(text, MemoryEdit(op="add", file=file, entry=entry)).text
    return text
