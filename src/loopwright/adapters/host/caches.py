"""Removes what the home can build again or do without. Every call blocks, and returns what goes."""

import contextlib
import itertools
import os
import shutil
from pathlib import Path

from filelock import FileLock, Timeout

from loopwright.adapters.git.worktree import Worktree
from loopwright.adapters.host.files import delete
from loopwright.telemetry.logs import LOG_BYTES


def drop_layers(home: Path, before: float, dry_run: bool) -> list[str]:
    """A layer's record is touched at each use, so its mtime is the last use. A half-built one has none."""
    in_use, dropped = _layers_in_use(home), []
    for folder in sorted(home.glob("environments/*/")):
        record = folder / "layer.json"
        # The lock is held while a layer is built.
        with contextlib.suppress(Timeout, FileNotFoundError), FileLock(f"{folder}.lock", timeout=0):
            if folder.name not in in_use and (record if record.exists() else folder).stat().st_mtime < before:
                dropped.append(str(folder))
                for path in () if dry_run else (record, folder):  # So half a layer never looks whole.
                    delete(path)
    return dropped


def _layers_in_use(home: Path) -> set[str | None]:
    keys = set()
    for folder in home.glob("worktrees/*"):
        with contextlib.suppress(OSError, ValueError):
            keys.add(Worktree(folder).state().layer)
    return keys


def drop_etc_copies(home: Path, before: float, live_since: float, dry_run: bool) -> list[str]:
    """Each change to /etc leaves a copy behind. A run may use any that was the newest since it began."""
    copies = sorted((copy.stat().st_mtime, copy) for copy in home.glob("etc/*"))
    pairs = itertools.pairwise(copies)
    old = [copy for (made, copy), (replaced, _) in pairs if made < before and replaced < live_since]
    for copy in () if dry_run else old:
        delete(copy.rename(copy.with_suffix(".old")))  # Rename first, so that half a copy is never mounted.
    return [str(copy) for copy in old]


def trim_logs(home: Path, before: float, dry_run: bool) -> list[str]:
    """Delete old rotated logs, and rotate the server's, which the server itself never does."""
    old = [log for log in sorted(home.glob("logs/*.log.*")) if log.stat().st_mtime < before]
    for log in () if dry_run else old:
        log.unlink(missing_ok=True)
    server = home / "logs" / "server.log"
    if server.exists() and server.stat().st_size > LOG_BYTES and not dry_run:
        # The server appends to the open file, so it is emptied in place. On a full disk its end is lost.
        with contextlib.suppress(OSError), server.open("rb") as full, Path(f"{server}.1").open("wb") as copy:
            full.seek(-LOG_BYTES // 10, os.SEEK_END)
            shutil.copyfileobj(full, copy)
        os.truncate(server, 0)
    return [str(log) for log in old]
