"""Copies the parts of /etc that commands may see, since mounting each would double a sandbox's start time."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from loopwright.account import is_listed, user_name
from loopwright.adapters.sandbox.contract import HOME, Mount
from loopwright.domain.common.text import digest

_ETC = Path("/etc")


def is_in_etc(mount: Mount) -> bool:
    return mount.target.parts[:2] == _ETC.parts


def with_etc_copy(mounts: list[Mount], store: Path) -> list[Mount]:
    """Replace the mounts in /etc by one copy. Its name is a digest, so a changed file gives a new copy."""
    parts = [mount for mount in mounts if is_in_etc(mount)]
    if any(mount.access != "read" for mount in parts):
        return mounts
    try:
        copy = store / digest([stamp for mount in parts for stamp in _stamps(mount.source)])
        if not copy.exists():
            _copy(parts, copy)
    except OSError:
        return mounts
    return [Mount(copy, _ETC), *(mount for mount in mounts if not is_in_etc(mount))]


def _stamps(source: Path) -> Iterator[object]:
    yield str(source), _stamp(source.stat())
    for folder, folders, files in os.walk(source):
        yield sorted((name, _stamp(os.lstat(f"{folder}/{name}"))) for name in (*folders, *files))


def _stamp(file: os.stat_result) -> int:
    if file.st_uid != os.geteuid() and not file.st_mode & stat.S_IROTH:
        raise PermissionError("A copy would be ours, and so readable where the original is not.")
    return file.st_ctime_ns


def _copy(parts: list[Mount], copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=copy.parent) as scratch:
        draft = Path(scratch, "etc")
        for mount in parts:
            path = draft / mount.target.relative_to(_ETC)
            path.parent.mkdir(parents=True, exist_ok=True)
            if mount.source.is_dir():
                shutil.copytree(mount.source, path, symlinks=True)
            else:
                shutil.copy2(mount.source, path)
        if not is_listed():  # Programs such as PostgreSQL refuse to run for a uid that has no name.
            with (draft / "passwd").open("a") as passwd:
                passwd.write(f"\n{user_name()}:x:{os.geteuid()}:{os.getegid()}::{HOME}:/bin/sh\n")
        try:
            draft.rename(copy)
        except OSError:
            if not copy.exists():  # Otherwise another command has just made the same copy.
                raise
