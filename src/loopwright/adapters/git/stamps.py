"""Tells, with no process and without reading a file, that nothing has touched a worktree's committed files.

Git cannot: it reads again every file that was written in the same second as its index, which is all of them.
"""

import hashlib
import mmap
import os
import stat
import tempfile
import time
from collections.abc import Collection
from pathlib import Path

_LONGEST_TICK = 0.02


def new_stamp(tree: Path, names: Collection[str]) -> str:
    """Return the stamp of these files, or "" if the file system's times might not show a change."""
    if not _dates_mapped_writes(tree.parent):
        return ""
    stamp, newest = _survey(tree, names)
    deadline = time.monotonic() + _LONGEST_TICK
    while _now(tree.parent) <= newest:  # A write in the same tick would leave the same time.
        if time.monotonic() > deadline:
            return ""
        time.sleep(0.001)
    return stamp


def is_untouched(tree: Path, names: Collection[str], stamp: str) -> bool:
    return bool(stamp) and _survey(tree, names)[0] == stamp


def _survey(tree: Path, names: Collection[str]) -> tuple[str, int]:
    """Hash each file's identity and time of change, which no command can set. Return the newest time too.

    A folder's time changes with each new file in it, so only its identity and its mode count.
    """
    folders = {""}
    for folder in names:
        while (folder := folder.rpartition("/")[0]) not in folders:
            folders.add(folder)
    facts, newest = hashlib.sha256(), 0
    for name in (*sorted(folders), *names):
        try:
            found = os.lstat(f"{tree}/{name}")
        except OSError as error:  # It may lie outside a sparse checkout.
            facts.update(b"error %d\n" % (error.errno or 0))
            continue
        size, changed = (0, 0) if stat.S_ISDIR(found.st_mode) else (found.st_size, found.st_ctime_ns)
        facts.update(b"%d %d %d %d\n" % (found.st_ino, found.st_mode, size, changed))
        newest = max(newest, changed)
    return facts.hexdigest(), newest


def _dates_mapped_writes(folder: Path) -> bool:
    """A tmpfs leaves a file's times alone when a page that was mapped and read is then written."""
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"a")
            os.utime(file.fileno(), (0, 0))
            with mmap.mmap(file.fileno(), 0) as content:
                content[0] += 1
            return os.fstat(file.fileno()).st_mtime > 0
    except OSError:
        return False


def _now(folder: Path) -> int:
    os.utime(folder)
    return folder.stat().st_ctime_ns
