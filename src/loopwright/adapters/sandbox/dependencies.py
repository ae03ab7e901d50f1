"""Dependencies that no commit holds, such as `.venv`, and that are mounted or copied into a worktree."""

import contextlib
import functools
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlparse

from loopwright.domain.common.base import Record
from loopwright.domain.common.errors import LoopwrightError

_SITE = "lib/*/site-packages"
_LINKS = ("*.pth", "*.egg-link", "__editable__*.py", "_*editable*.py")
_EDITABLE = tuple(f"{_SITE}/{name}" for name in _LINKS)
_ORIGINS = f"{_SITE}/*.dist-info/direct_url.json"
_LONGEST_SCRIPT = 1_000_000


class DependencyMount(Record):
    path: Path
    """The path is relative to the worktree's files or to its HOME, as `place` says."""
    owner: Path
    """This folder holds the original, at the same relative path."""
    place: Literal["tree", "home"] = "tree"
    read_only: bool = False

    @property
    def source(self) -> Path:
        return self.owner / self.path


def clone(source: Path, target: Path, share: bool, check: Callable[[], None] = lambda: None) -> None:
    """Copy without following links. With `share`, make hard links where the disk allows.

    `check` is called before each file, and may raise.
    """

    def copy(old: str, new: str) -> None:
        check()
        with contextlib.suppress(OSError):
            if share:
                os.link(old, new)
                return
        if Path(old).is_file():
            shutil.copy2(old, new)

    shutil.copytree(source, target, symlinks=True, copy_function=copy)


def repoint(folder: Path, old: Path, new: Path) -> None:
    """Make a cloned folder's links, scripts and editable installs lead to `new` and not to `old`."""
    for parent, folders, files in os.walk(folder):
        for link in (Path(parent, name) for name in (*folders, *files)):
            if link.is_symlink() and (target := link.readlink()).is_relative_to(old):
                link.unlink()
                link.symlink_to(new / target.relative_to(old))
    for file in _files(folder, (*_EDITABLE, _ORIGINS, "bin/*", ".bin/*")):
        text = file.read_bytes()
        moved = _mention(old).sub(lambda _: bytes(new), text)
        if moved != text and b"\0" not in text:
            mode = file.stat().st_mode
            file.unlink()  # The file may be a hard link to the user's, which must not change.
            file.write_bytes(_runnable(moved, new))
            file.chmod(mode)


def refuse_stale_code(environment: Path, projects: Iterable[Path], fixed: bool) -> None:
    """Raise if Python would import the project from elsewhere than the worktree.

    `fixed` says that the environment's editable installs cannot be made to lead there.
    """
    for project in projects:
        for record in _files(environment, [_ORIGINS]):
            if _origin(record, editable=False) == project:
                raise LoopwrightError(
                    f"{environment} holds a copy of this project, so checks would test that and not the "
                    "run's code. Install it editable instead: `pip install -e .`."
                )
        if fixed and any(_mention(project).search(f.read_bytes()) for f in _files(environment, _EDITABLE)):
            raise LoopwrightError(
                f"{environment} imports this project from your checkout, so with no sandbox checks would "
                "not test the run's code. Use a .venv inside the checkout, or turn the sandbox on."
            )


def leads_to(site_packages: Path, project: Path) -> bool:
    """Tell whether an editable install in this folder imports from `project`."""
    return any(_mention(project).search(file.read_bytes()) for file in _files(site_packages, _LINKS))


def editable_installs(environment: Path, run: str) -> dict[Path, Path]:
    """Map the folder of each project that is installed editable to its .dist-info."""
    changes = tuple((site, site.stat().st_mtime_ns) for site in _sites(environment, run) if site.exists())
    return _editable_installs(environment, run, changes)


@functools.lru_cache(maxsize=256)
def _sites(environment: Path, run: str) -> list[Path]:
    """The system's Python lies among thousands of other files, so this too is searched once for a run."""
    return list(environment.glob(_SITE))


@functools.lru_cache(maxsize=256)
def _editable_installs(environment: Path, run: str, changes: object) -> dict[Path, Path]:
    """Each command needs this, so the packages are searched again only for a new run or after an install."""
    records = _files(environment, [_ORIGINS])
    return {folder: each.parent for each in records if (folder := _origin(each, editable=True))}


def _origin(record: Path, editable: bool) -> Path | None:
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
        origin = json.loads(record.read_bytes())
        if bool(origin["dir_info"].get("editable")) == editable:
            return Path(unquote(urlparse(origin["url"]).path))
    return None


def _mention(folder: Path) -> re.Pattern[bytes]:
    return re.compile(re.escape(bytes(folder)) + rb"""(?=[/'":\r\n]|$)""")


def _runnable(script: bytes, folder: Path) -> bytes:
    """Start the script through sh, since a #! line can hold neither a space nor a long path."""
    line, _, rest = script.partition(b"\n")
    if not line.startswith(b"#!" + bytes(folder)):
        return script
    return b"#!/bin/sh\n'''exec' \"%s\" \"$0\" \"$@\"\n' '''\n%s" % (line[2:], rest)


def _files(folder: Path, patterns: Iterable[str]) -> Iterator[Path]:
    real = folder.resolve()
    for file in {file for pattern in patterns for file in real.glob(pattern)}:
        if file.resolve() == file and file.is_file() and file.stat().st_size < _LONGEST_SCRIPT:
            yield file
