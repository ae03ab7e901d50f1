"""Apply notes on top of a memory file. Every clone that has the same files gets the same text."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from loopwright.domain.common.frontmatter import split_front_matter
from loopwright.features.memory.logic.entry_text import claim
from loopwright.features.memory.logic.notes import STAMP, Note, is_session, stamp_in, version_of
from loopwright.features.memory.logic.state_file import read_entries, rewritten
from loopwright.features.memory.schema.entries import ARCHIVE, MemoryEntry

_SIGNPOST = "<!-- Newer changes lie in notes. `loopwright memory show` prints the whole memory."
_SIGNPOST_LINE = re.compile(rf"{re.escape(_SIGNPOST)}(?: Last session is from note ({STAMP})\.)? -->")


class Place(NamedTuple):
    """Where an entry lies. `note` is empty for the file itself."""

    note: str
    line: int


class Overlaid(NamedTuple):
    text: str
    places: Mapping[str, Place]


def overlaid(text: str, file: str, notes: Sequence[Note]) -> Overlaid:
    """`notes` are in the order of their stamps."""
    if not notes:
        return Overlaid(text, {})
    if file == ARCHIVE:
        return Overlaid(archived(text, [note.body for note in notes]), {})
    original = read_entries(text, file)
    slots, folded = _Slots(original), folded_session(text)
    for note in notes:
        slots.apply(note, is_late=stamp_in(note.path) <= folded != "")
    kept = zip(original, slots.all, strict=False)
    replaced = {entry.id: slot.entry for entry, slot in kept if slot.entry is not entry}
    added = [slot.entry for slot in slots.all[len(original) :] if slot.entry]
    places = {slot.entry.id: Place(slot.note, slot.entry.line) for slot in slots.all if slot.entry}
    return Overlaid(rewritten(text, file, replaced, added), places)


def placed(entries: list[MemoryEntry], places: Mapping[str, Place]) -> list[MemoryEntry]:
    """Give the entries of an overlaid text the lines at which a person finds them."""
    return [e.model_copy(update=places[e.id]._asdict()) if e.id in places else e for e in entries]


def folded_session(state: str) -> str:
    """Return the stamp of the newest Last session that has been folded into STATE.md."""
    return (match[1] or "") if (match := _SIGNPOST_LINE.search(state)) else ""


def signposted(state: str, notes: Sequence[Note]) -> str:
    """Say in a folded STATE.md that there may be more, and which sessions are older than its own."""
    sessions = (stamp_in(note.path) for note in notes if any(map(is_session, note.entries)))
    stamp = max([folded_session(state), *sessions])
    line = f"{_SIGNPOST}{f' Last session is from note {stamp}.' if stamp else ''} -->"
    if _SIGNPOST_LINE.search(state):
        return _SIGNPOST_LINE.sub(line, state, count=1)
    ending = "\r\n" if "\r\n" in state else "\n"
    if split_front_matter(state).present:
        return state.rstrip() + ending * 2 + line + ending
    return "\ufeff" * state.startswith("\ufeff") + line + ending * 2 + state.removeprefix("\ufeff")


def archived(text: str, blocks: Sequence[str]) -> str:
    """Add to the archive those of the blocks that it lacks."""
    text = text or "# Archive\n"
    ending = "\r\n" if "\r\n" in text else "\n"
    blocks = [block.replace("\n", ending) for block in blocks]
    return text + "".join(ending + block + ending for block in blocks if block not in text)


@dataclass
class _Slot:
    """An entry's place in the file. It is empty once the entry is removed."""

    entry: MemoryEntry | None
    note: str = ""


class _Slots:
    def __init__(self, entries: list[MemoryEntry]) -> None:
        self.all: list[_Slot] = []
        self._by_id: dict[str, _Slot] = {}
        self._by_claim: dict[str, _Slot] = {}
        self._sessions: list[_Slot] = []
        for entry in entries:
            self._put(None, entry, "")

    def apply(self, note: Note, is_late: bool) -> None:
        """A late note is older than the Last session that the file has."""
        new = {entry.id: entry for entry in note.entries}
        for entry_id, seen in note.replaces.items():
            slot, entry = self._by_id.get(entry_id), new.pop(entry_id, None)
            if slot and slot.entry and _gives_way(slot.entry, seen, entry):
                self._put(slot, entry, note.path)
        for entry in new.values():
            if not is_session(entry):
                self._add(entry, note.path)
            elif not is_late:
                self._replace_session(entry, note.path)

    def _add(self, entry: MemoryEntry, note: str) -> None:
        same = self._by_id.get(entry.id)
        if not (same and same.entry):
            same = self._by_claim.get(said := _claim(entry))
            same = same if said and same and same.entry and _claim(same.entry) == said else None
        if not (same and same.entry):
            self._put(None, entry, note)
        elif _standing(entry) > _standing(same.entry):
            self._put(same, entry, note)
        else:  # Two clones learned the same. What either does to it later must reach the one that stays.
            self._by_id[entry.id] = same

    def _replace_session(self, entry: MemoryEntry, note: str) -> None:
        while self._sessions:
            earlier = self._sessions.pop()
            if earlier.entry and is_session(earlier.entry):
                earlier.entry = None
        self._put(None, entry, note)

    def _put(self, slot: _Slot | None, entry: MemoryEntry | None, note: str) -> None:
        if slot and not (entry and slot.entry and slot.entry.section == entry.section):
            slot.entry, slot = None, None
        if not entry:
            return
        if not slot:
            self.all.append(slot := _Slot(None))
        slot.entry, slot.note = entry, note
        self._by_id[entry.id] = self._by_claim[_claim(entry)] = slot
        if is_session(entry):
            self._sessions.append(slot)


def _gives_way(current: MemoryEntry, seen: str, new: MemoryEntry | None) -> bool:
    """If the entry has changed since the note was written, a person's edit wins, or else the later change."""
    only_confirms = new is not None and version_of(new) == seen
    return version_of(current) == seen or (current.ours and not only_confirms)


def _standing(entry: MemoryEntry) -> tuple[bool, ...]:
    """Of two entries that say the same, the higher stays."""
    return not entry.ours, entry.verified, not entry.hypothesis, entry.only_on is None


def _claim(entry: MemoryEntry) -> str:
    return "" if entry.section in ("other", "session") else claim(entry)
