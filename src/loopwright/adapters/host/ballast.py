"""Room on a disk that no writer can take, because the worker holds it until the store needs it.

The files have no names, so they are in no backup, and a worker that dies leaves its room to the next.
"""

import contextlib
import os
import tempfile
from pathlib import Path
from typing import IO

from loopwright.domain.workspace.disk import Reserve, Space

_PARTS = 4
_FILES_A_PART = 12


class Ballast:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: list[IO[bytes]] = []
        """The first has all the bytes. The others each hold an inode."""
        self.size = 0

    def adjust(self, free: Space, reserve: Reserve) -> None:
        """Give a part up if the disk is full, and take all back once the reserve is free again."""
        part = reserve.held // _PARTS
        if free.size < part // 2 and self.size:
            self.size = max(self.size - part, 0)
            self._files[0].truncate(self.size)
        if free.files < _FILES_A_PART // 2:
            for file in self._files[1:][-_FILES_A_PART:]:
                self._files.remove(file)
                file.close()
        # A reserve may be larger than the disk's free room, so twice the ballast is enough.
        if free.size + self.size >= 2 * reserve.held and free.files > 2 * _PARTS * _FILES_A_PART:
            self._fill(reserve.held)

    def close(self) -> None:
        while self._files:
            self._files.pop().close()
        self.size = 0

    def _fill(self, size: int) -> None:
        with contextlib.suppress(OSError):  # The disk has filled meanwhile, or cannot set room aside.
            while len(self._files) <= _PARTS * _FILES_A_PART:
                self._files.append(tempfile.TemporaryFile(dir=self._folder, buffering=0))  # noqa: SIM115
            if self.size < size and hasattr(os, "posix_fallocate"):
                os.posix_fallocate(self._files[0].fileno(), 0, size)
                self.size = size
