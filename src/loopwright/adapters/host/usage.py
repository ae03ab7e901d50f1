"""Measures a disk's free room, and what a writer has lately put on it. Every call blocks."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from loopwright.domain.workspace.disk import Space

if TYPE_CHECKING:  # It is slow to load, and a client only measures the disk.
    import psutil

Written = dict[int, tuple[str, int]]
"""Maps each inode to its path and the bytes that it takes."""


def measure(folder: Path) -> tuple[Space, Space]:
    """Return the size and the free room of the disk on which `folder` is, or will be."""
    try:
        disk = os.statvfs(folder)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return measure(folder.parent)
    # Some file systems have no fixed size or number of inodes, and report none.
    size = disk.f_bavail * disk.f_frsize if disk.f_blocks else sys.maxsize
    free = Space(size, disk.f_favail if disk.f_files else sys.maxsize)
    return Space(disk.f_blocks * disk.f_frsize or sys.maxsize, disk.f_files or sys.maxsize), free


def open_files(processes: Iterable["psutil.Process"], device: int, since: float) -> Written:
    """Find what the processes are writing now, even outside their folder or in a file that has no name."""
    found: Written = {}
    for link in (link for process in processes for link in _entries(f"/proc/{process.pid}/fd")):
        with contextlib.suppress(OSError):
            file, is_for_writing = link.stat(), link.stat(follow_symlinks=False).st_mode & stat.S_IWUSR
            if is_for_writing and file.st_dev == device and file.st_ctime >= since:
                found[file.st_ino] = (str(Path(link).readlink()), file.st_blocks * 512)
    return found


def changed_files(folder: Path, since: float, enough: int = sys.maxsize) -> Written:
    """Stop at `enough` files, since their writer goes on during the search."""
    found: Written = {}
    pending = [str(folder)]
    while pending:
        for entry in _entries(pending.pop()):
            with contextlib.suppress(OSError):
                file = entry.stat(follow_symlinks=False)
                if is_folder := stat.S_ISDIR(file.st_mode):
                    pending.append(entry.path)
                # A new hard link to an old file takes no room.
                if (file.st_ctime if is_folder or file.st_nlink == 1 else file.st_mtime) >= since:
                    found[file.st_ino] = (entry.path, file.st_blocks * 512)
            if len(found) >= enough:
                return found
    return found


def total(written: Written) -> Space:
    return Space(sum(size for _, size in written.values()), len(written))


def children_of(thread: int) -> list["psutil.Process"]:
    """Return the programs that a thread of this process started, and theirs. Only Linux can tell."""
    import psutil

    found: list[psutil.Process] = []
    with contextlib.suppress(psutil.Error, OSError):
        for pid in Path(f"/proc/self/task/{thread}/children").read_text().split():
            child = psutil.Process(int(pid))
            found += [child, *child.children(recursive=True)]
    return found


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        yield from entries
