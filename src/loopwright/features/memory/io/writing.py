"""Write edits and archived entries, as notes or into memory's files. Every call blocks."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import one_line
from loopwright.features.evals.logic.suites import named_suite
from loopwright.features.memory.io.memory_file import MemoryFile, skill_start, with_notes
from loopwright.features.memory.io.notes import folder_for_note, new_stamp, parse_note, uncommitted
from loopwright.features.memory.io.reading import FileFault, MemoryReader, errors_about
from loopwright.features.memory.logic.conflicts import UNRESOLVED
from loopwright.features.memory.logic.notes import (
    Note,
    note_of_change,
    note_text,
    same_entries,
    stamp_in,
    superseded,
)
from loopwright.features.memory.logic.overlay import archived, folded_session
from loopwright.features.memory.logic.skills import read_skill
from loopwright.features.memory.logic.state_file import apply_edit, read_entries
from loopwright.features.memory.schema import entries as schema
from loopwright.features.memory.schema.entries import ARCHIVE, STATE, MemoryEdit, MemoryEntry, MemoryLocation

TRIES = 20
"""How often an edit is redone because its file changed under it."""


@dataclass(frozen=True)
class PendingWrite:
    reader: MemoryReader
    old: MemoryFile
    text: str
    """The whole file as it should read afterwards."""
    note: str
    """The path of the note to write. If it is empty, the file itself is written."""
    before: MemoryEntry | None = None
    after: MemoryEntry | None = None
    skipped: str = ""

    @property
    def has_suite(self) -> bool:
        return self.old.file != STATE and named_suite(self.old.text) is not None

    def write(self, message: str) -> bool:
        """Return False if the file has changed since it was read."""
        if not self.note:
            return write_whole(self.reader, self.old, self.text, message)
        old = self.old
        starts = old.file != STATE and not old.own_text.strip()
        description = read_skill(self.text, old.file, "", []).description if starts else ""
        data = note_of_change(old.file, old.text, self.text, description, message).encode("utf-8", "replace")
        with errors_about(old.file):
            note = parse_note(self.note, data)
            if not (
                isinstance(note, Note)
                and same_entries(with_notes(old.file, old.data, [*old.notes, note]).text, self.text, old.file)
            ):
                raise LoopwrightError("A note cannot hold this change. Make it in the file by hand.")
        with errors_about(self.note):
            if not self.reader.project.swap(self.note, None, data, message):
                return False
        spent = {each.path: self.reader.notes.data[each.path] for each in superseded(old.notes, note)}
        remove(self.reader.place, uncommitted(self.reader.place, spent), message)
        return True


def draft(place: MemoryLocation, edits: Sequence[MemoryEdit], as_person: bool = False) -> PendingWrite:
    """Prepare edits to one file. `before`, `after` and `skipped` describe the last edit."""
    file, reader = edits[0].file, MemoryReader(place)
    if not schema.takes_entries(file):
        raise LoopwrightError(f"{file!r} is neither {STATE} nor a Skill's SKILL.md. Name one of those.")
    old = reader.file(file)
    if schema.SKILL_FILE.fullmatch(file) and not old.text.strip() and edits[0].op == "add":
        old = replace(old, text=skill_start(file, edits[0].description))
    text = old.text
    for edit in edits:
        earlier = text
        text, before, after, skipped = apply_edit(text, edit, as_person)
    if edit.op == "resolve" and before and after and after.id != before.id:
        # Reverting this change must not remove a lesson that was there already.
        after = None if any(entry.id == after.id for entry in read_entries(earlier, file)) else after
    return PendingWrite(reader, old, text, _next_note(reader, old), before, after, skipped)


def write_whole(reader: MemoryReader, old: MemoryFile, text: str, message: str) -> bool:
    """Write the file, and delete its notes, which `text` has in it. Return False if the file has changed."""
    if old.conflict:
        raise FileFault(old.file, UNRESOLVED, old.conflict)
    with errors_about(old.file):
        folder, path = reader.locate(old.file)
        if not folder.swap(path, old.data, old.decoded.encode(text), message):
            return False
    # git takes a folder that is gone for one that was renamed, and would move teammates' notes after it.
    for keeper in {f"{posixpath.dirname(note.path)}/.gitkeep" for note in old.notes}:
        with errors_about(keeper):
            keep_file(reader.place, keeper, b"", message)
    # The oldest go first, so that any which a crash leaves behind lead to the same text again.
    remove(reader.place, {note.path: reader.notes.data[note.path] for note in old.notes}, message)
    return True


def archive(place: MemoryLocation, change: schema.MemoryChange) -> None:
    """Archive a retired or resolved entry once, for search. The user's own Skills are left out."""
    entry = change.before
    if not entry or change.op not in ("retire", "resolve") or change.file.startswith(schema.USER_PREFIX):
        return
    section = schema.SECTION_NAMES[entry.section]
    heading = f"## {change.at:%Y-%m-%d}: {change.op}d from {change.file}, {section}"
    why = f"{one_line(change.reason, 400)} (change {change.id})".strip()
    block, message = f"{heading}\n\n{entry.raw.rstrip()}\n\n{why}", f"Archive entry {entry.id}"
    for _ in range(TRIES):
        reader = MemoryReader(place)
        old = reader.file(ARCHIVE)
        if f"(change {change.id})" in old.text:
            return
        if note := _next_note(reader, old):
            with errors_about(note):
                data = note_text(ARCHIVE, block).encode("utf-8", "replace")
                written = reader.project.swap(note, None, data, message)
        else:
            written = write_whole(reader, old, archived(old.text, [block]), message)
        if written:
            return
    raise keeps_changing(ARCHIVE)


def keep_file(place: MemoryLocation, file: str, data: bytes, message: str) -> None:
    for _ in range(TRIES):
        folder = MemoryReader(place).project
        if (old := folder.read(file)) == data or folder.swap(file, old, data, message):
            return
    raise keeps_changing(file)


def remove(place: MemoryLocation, files: Mapping[str, bytes], message: str) -> None:
    if files:
        first = next(iter(files))
        with errors_about(first):
            if not any(MemoryReader(place).project.remove(files, message) for _ in range(TRIES)):
                raise keeps_changing("It")


def keeps_changing(file: str) -> LoopwrightError:
    return LoopwrightError(f"{file} keeps changing. Stop whatever is writing it, then try again.")


def _next_note(reader: MemoryReader, old: MemoryFile) -> str:
    folder = folder_for_note(reader.place, old.file, bool(old.notes))
    seen = [folded_session(old.own_text), *(stamp_in(note.path) for note in old.notes)]
    return f"{folder}/{new_stamp(seen)}.md" if folder else ""
