"""The user's own text that agents can search. Every call blocks."""

import contextlib
import os
from pathlib import Path

from loopwright.adapters.host.files import decode
from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.memory.io.folders import Disk
from loopwright.features.memory.logic.conflicts import without_markers
from loopwright.features.memory.logic.notes import is_note, stamp_in
from loopwright.features.memory.schema.entries import (
    ARCHIVE,
    NOTE_FOLDERS,
    STATE,
    USER_PREFIX,
    MemoryLocation,
)

_SUFFIXES = (".md", ".markdown", ".mdx", ".txt", ".rst", ".adoc", ".org")


def knowledge_files(place: MemoryLocation) -> dict[str, tuple[Disk, str]]:
    """The user writes these, so they are never read from memory's branch."""
    found: dict[str, tuple[Disk, str]] = {}
    for folder in place.knowledge:
        if folder.startswith(USER_PREFIX) and place.user_home:
            folder = str(Path(place.user_home, folder.removeprefix(USER_PREFIX)))
        disk = Disk(place.repo, confined=not Path(folder).is_absolute())
        with contextlib.suppress(LoopwrightError):
            for path in (f"{folder}/{name}" for name in disk.files(folder)):
                if path.lower().endswith(_SUFFIXES) and not _is_note(disk, path):
                    found[os.path.normpath(path)] = disk, path
    return {source: at for source, at in found.items() if source not in (STATE, ARCHIVE)}


def text_at(disk: Disk, path: str) -> str:
    return without_markers(decode(disk.read(path) or b"").text)


def _is_note(disk: Disk, path: str) -> bool:
    if not any(Path(path).parent.match(folder) for folder in NOTE_FOLDERS):
        return False
    try:
        return bool(stamp_in(path)) or disk.is_link(path) or is_note(path, disk.read(path) or b"")
    except LoopwrightError:
        return True
