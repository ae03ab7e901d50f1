"""Find the notes, and decide whether the next change is one. Every call blocks."""

import os
import posixpath
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

from loopwright.adapters.git.command import Git, GitError, readable
from loopwright.adapters.host.files import decode
from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.memory.io.folders import Folder
from loopwright.features.memory.logic.conflicts import UNRESOLVED, first_conflict
from loopwright.features.memory.logic.lint import Problem
from loopwright.features.memory.logic.notes import Note, is_note, next_stamp, read_note, stamp_in, takes_notes
from loopwright.features.memory.schema.entries import NOTE_FOLDERS, MemoryLocation

MOST_NOTE_BYTES = 100_000


@dataclass
class Notes:
    by_file: dict[str, list[Note]] = field(default_factory=dict)
    """The notes about each file, in the order in which they apply."""
    data: dict[str, bytes] = field(default_factory=dict)
    """The content of each of those, by its path."""
    faults: list[Problem] = field(default_factory=list)


def read_notes(project: Folder) -> Notes:
    notes, paths = Notes(), []
    for folder in NOTE_FOLDERS:
        try:
            names = [name for name in project.children(folder) if name.endswith(".md") and name[0] != "."]
            paths += [f"{folder}/{name}" for name in names]
        except LoopwrightError as error:
            # If a folder above it is a link, no note is written there, and so none is missed.
            if not any(project.is_link(str(above)) for above in Path(folder).parents[:-1]):
                notes.faults.append(Problem(folder, 1, str(error)))
    project.preload(paths)
    for path in sorted(paths, key=lambda path: (stamp_in(path), path)):
        try:
            if project.is_link(path):
                raise LoopwrightError("It is a link, which a note may not be. Put the file itself there.")
            data = project.read(path)
            if data is None or not is_note(path, data):
                continue
            note = parse_note(path, data)
        except LoopwrightError as error:
            note = Problem(path, 1, str(error))
        if isinstance(note, Problem):
            notes.faults.append(note)
        else:
            notes.by_file.setdefault(note.file, []).append(note)
            notes.data[path] = data or b""
    return notes


@lru_cache(maxsize=2**15)  # Each edit reads memory anew, and a note seldom changes.
def parse_note(path: str, data: bytes) -> Note | Problem:
    if len(data) > MOST_NOTE_BYTES:
        raise LoopwrightError(f"It is larger than {MOST_NOTE_BYTES:,} bytes. Shorten it.")
    text = decode(data).text
    return Problem(path, line, UNRESOLVED) if (line := first_conflict(text)) else read_note(path, text)


def is_shared(place: MemoryLocation) -> bool:
    """A repository given as a URL has one memory branch for all hosts, which take turns to write it."""
    if place.notes != "auto":
        return place.notes == "always"
    return not place.url and bool(_git(place).attempt("remote"))


def folder_for_note(place: MemoryLocation, file: str, has_notes: bool) -> str | None:
    """Return None if the file itself is to be changed, as no other clone has it."""
    if not (takes_notes(file) and is_shared(place)) or (not has_notes and is_ignored(place, file)):
        return None
    usable = (folder for folder in NOTE_FOLDERS if not _passed_over(place, f"{folder}/{new_stamp(())}.md"))
    return next(usable, NOTE_FOLDERS[0] if has_notes else None)


def is_ignored(place: MemoryLocation, file: str) -> bool:
    return _passed_over(place, os.path.realpath(Path(place.repo, file)))


def _passed_over(place: MemoryLocation, path: str) -> bool:
    """Tell whether `git add` would leave the path out, as it also does behind a link or in a submodule."""
    if place.on == "branch":
        return False
    try:
        _git(place)("check-ignore", "-q", "--", path)
    except GitError as error:
        return error.status != 1
    return True


def uncommitted(place: MemoryLocation, files: Mapping[str, bytes]) -> dict[str, bytes]:
    """Only these may be deleted: git takes two clones' deletions of one note for two renames of it."""
    if place.on == "branch" or not files:
        return {}
    folders = {posixpath.dirname(path) for path in files}
    others = set(map(readable, _git(place).entries("ls-files", "-z", "--others", "--", *folders)))
    return {path: data for path, data in files.items() if path in others}


def new_stamp(seen: Iterable[str]) -> str:
    return next_stamp(datetime.now(UTC), seen, secrets.token_hex(4))


def _git(place: MemoryLocation) -> Git:
    return Git.as_user(Path(place.repo))
