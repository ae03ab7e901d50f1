"""A note: one change to a memory file, kept in a new file so that clones never change the same one.

An edit is made to the file's text as it reads with its notes applied, and the entries that then differ become
the new note. Its front matter names the `file`. `replaces` lists, as ID@VERSION, each entry that it changes
or removes. Its body has the new entries under their headings.
"""

import datetime
import json
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import quote, unquote

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.frontmatter import split_front_matter
from loopwright.domain.common.text import one_line
from loopwright.features.memory.logic.entry_text import details, short_hash
from loopwright.features.memory.logic.state_file import read_entries
from loopwright.features.memory.schema import entries as schema
from loopwright.features.memory.schema.entries import ARCHIVE, STATE, TITLES, MemoryEntry

STAMP = r"\d{8}-\d{9}-[0-9a-f]{8}"
"""The day, the time to the millisecond in UTC, and a part that no other clone picks."""

_HINT = "<!-- One change to memory. Edit or delete it freely. `loopwright memory show` prints the whole. -->"
_REPLACED = re.compile(r"([^\s@]+)@([0-9a-f]{6})")


@dataclass(frozen=True)
class Note:
    path: str
    file: str
    replaces: Mapping[str, str]
    """The version of each entry that its writer saw. One that `entries` lacks is removed."""
    entries: Sequence[MemoryEntry]
    description: str
    """It starts the Skill, if there is none."""
    body: str


def read_note(path: str, text: str) -> Note:
    front = split_front_matter(text)
    file = front.text("file")
    if not file:
        raise LoopwrightError(f"It names no file. Begin it with `file: {STATE}` between two `---` lines.")
    if not takes_notes(file):
        raise LoopwrightError(
            f"{one_line(file)!r} is not {STATE}, a Skill of the project or the archive. Correct `file`."
        )
    pairs = [_REPLACED.fullmatch(word) for word in front.text("replaces").split()]
    if not all(pairs):
        raise LoopwrightError("`replaces` cannot be read. Restore it from git, or delete the note.")
    replaces = {unquote(pair[1]): pair[2] for pair in pairs if pair}
    entries = [] if file == ARCHIVE else read_entries(text, file)
    return Note(
        path, file, replaces, entries, front.text("description"), front.body.replace(_HINT, "").strip()
    )


def note_text(file: str, body: str, replaced: Iterable[MemoryEntry] = (), description: str = "") -> str:
    fields = [f"file: {file if re.fullmatch(r'[A-Za-z0-9./_-]+', file) else _quoted(file)}"]
    if versions := " ".join(f"{quote(entry.id)}@{version_of(entry)}" for entry in replaced):
        fields.append(f"replaces: {versions}")
    if description:
        fields.append(f"description: {_quoted(description)}")
    return "\n".join(["---", *fields, "---", "", _HINT, "", body, ""])


def note_of_change(file: str, old: str, new: str, description: str, summary: str) -> str:
    """Return the note that turns one text into the other. `summary` tells a reviewer what a removal is."""
    before, after = (_by_id(text, file) for text in (old, new))
    replaced = [entry for entry in before.values() if not _same(entry, after.get(entry.id))]
    written = [entry for entry in after.values() if not _same(entry, before.get(entry.id))]
    blocks = [
        f"## {title}\n\n{e.raw}" if (title := TITLES.get(e.section, e.heading)) else e.raw for e in written
    ]
    if any(map(is_session, written)):  # It takes the place of whichever session is there by then.
        replaced = [entry for entry in replaced if not is_session(entry)]
    body = "\n\n".join(blocks) or f"<!-- {re.sub('-{2,}', '–', summary)} -->"
    return note_text(file, body, replaced, description)


def same_entries(one: str, other: str, file: str) -> bool:
    first, second = (sorted((e.section, e.raw) for e in read_entries(text, file)) for text in (one, other))
    return first == second


def takes_notes(file: str) -> bool:
    is_skill = schema.SKILL_FILE.fullmatch(file) and not file.startswith(schema.USER_PREFIX)
    return file in (STATE, ARCHIVE) or bool(is_skill and file.isprintable())


def is_note(path: str, data: bytes) -> bool:
    """Tell a note from the user's own text, which may have been in a folder of this name all along."""
    return bool(stamp_in(path) or re.match(rb"\W*---\s+file\s*:", data))


def is_session(entry: MemoryEntry) -> bool:
    return entry.ours and entry.section == "session"


def version_of(entry: MemoryEntry) -> str:
    """This hash is part of the file format. It leaves out the dates, so confirming makes no new version."""
    undated = entry.model_copy(update={"date": None, "confirmed": None})
    return short_hash(6, entry.section, str(entry.ours), entry.text, *details(undated))


def superseded(earlier: Iterable[Note], new: Note) -> list[Note]:
    """Return the notes that have no effect once `new` is there: older sessions and confirmations."""

    def is_spent(note: Note, entry: MemoryEntry) -> bool:
        if is_session(entry):
            return not note.replaces and any(map(is_session, new.entries))
        return entry.ours and entry.id in new.replaces and note.replaces == {entry.id: version_of(entry)}

    return [note for note in earlier if len(note.entries) == 1 and is_spent(note, note.entries[0])]


def stamp_in(path: str) -> str:
    match = re.search(STAMP, posixpath.basename(path))
    return match[0] if match else ""


def next_stamp(now: datetime.datetime, seen: Iterable[str], unique: str) -> str:
    """Return a stamp that sorts after all those seen, however far behind this machine's clock is."""
    ticks = int(f"{now:%Y%m%d%H%M%S}{now.microsecond // 1000:03}")
    if latest := max(seen, default=""):
        ticks = max(ticks, int(latest[:8] + latest[9:18]) + 1)
    digits = str(min(ticks, 10**17 - 1))
    return f"{digits[:8]}-{digits[8:]}-{unique}"


def _by_id(text: str, file: str) -> dict[str, MemoryEntry]:
    return {entry.id: entry for entry in read_entries(text, file)}


def _same(entry: MemoryEntry, other: MemoryEntry | None) -> bool:
    return other is not None and (entry.section, entry.raw) == (other.section, other.raw)


def _quoted(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)
