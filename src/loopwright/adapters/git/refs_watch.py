"""Notices that a repository's branches have moved, without running git. Every call blocks."""

import os
from pathlib import Path

from loopwright.adapters.git.command import Git


class RefsWatch:
    """git writes a ref by renaming a file into place, which changes the time of its folder."""

    def __init__(self, repo: str) -> None:
        self._repo = Path(repo)
        self._paths: list[Path] = []
        self._seen: list[tuple[int, int] | None] | None = None

    def has_moved(self) -> bool:
        """Tell whether anything has changed since the last call. The first call says yes."""
        if self._stamps() == self._seen:
            return False
        self._paths = self._find_paths()
        self._seen = self._stamps()
        return True

    def _find_paths(self) -> list[Path]:
        asked = ("rev-parse", "--path-format=absolute", "--git-dir", "--git-common-dir")
        found = self._repo.is_dir() and Git.as_user(self._repo).attempt(*asked)
        if not found:
            return [self._repo, self._repo / ".git"]
        own, _, common = found.partition("\n")
        folders = (Path(folder) for folder, _, _ in os.walk(Path(common, "refs")))
        return [Path(own, "HEAD"), Path(common, "packed-refs"), Path(common, "reftable"), *folders]

    def _stamps(self) -> list[tuple[int, int] | None]:
        return [_stamp(path) for path in self._paths]


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_ino, found.st_mtime_ns
