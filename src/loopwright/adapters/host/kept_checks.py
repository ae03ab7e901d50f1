"""Keeps a base commit's check results for later runs on this host. Every call blocks.

Each round is one file in checks/, named by the tree, the commands and the environment.
"""

import contextlib
import os
import time
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from loopwright.adapters.host.files import write_atomically
from loopwright.adapters.sandbox.contract import LaunchConfig
from loopwright.domain.common.base import Record
from loopwright.domain.common.text import digest
from loopwright.domain.verify.checks import CheckResult
from loopwright.domain.workspace.environment import CommandEnvironment

_KEPT_SECONDS = 7 * 86_400
# Installing, upgrading or removing a package changes at least one of these.
_SYSTEM = ("/etc/ld.so.cache", "/var/lib/dpkg/status", "/var/lib/rpm", "/var/lib/pacman/local", "/lib/apk/db")
_IN_A_PREFIX = ("bin", "conda-meta", "lib/node_modules", "lib/*/site-packages", "lib/*/dist-packages")
_IN_A_MANAGER = ("version", "settings.toml", "alias/*")
_VERSIONS = {"versions": ("*", "node/*"), "installs": ("*/*",), "toolchains": ("*",)}
_IN_A_DEPENDENCY = ("*", "@*/*", "lib/*/site-packages/*")
_CACHES = ("__pycache__", ".cache", ".vite", ".vite-temp")
_OF_THE_RUN = {"base", "before_makers", "branch_tip", "installs_of", "inherits", "toolchain"}


class KeptCheck(Record):
    """A result with the texts that it refers to, which the store may since have swept."""

    result: CheckResult
    texts: list[str]


class KeptRound(Record):
    run: str
    began: float
    checks: list[KeptCheck]


class CheckEnvironment(NamedTuple):
    """What a check sees beside its commit: settings, variables, programs and installed packages."""

    digest: str
    """This is quick to make, so it only notices what an installer would change."""
    folders: list[Path]
    """These hold the programs and the packages."""


class KeptChecks:
    def __init__(self, home: Path) -> None:
        self._folder = home / "checks"

    def get(self, key: str) -> KeptRound | None:
        with contextlib.suppress(OSError, ValidationError):
            if not _has_expired(file := self._folder / key):
                return KeptRound.model_validate_json(file.read_bytes())
        return None

    def put(self, key: str, kept: KeptRound) -> None:
        with contextlib.suppress(OSError):  # The next run measures what could not be kept.
            self._folder.mkdir(mode=0o700, exist_ok=True)
            for file in filter(_has_expired, self._folder.iterdir()):
                file.unlink()
            write_atomically(self._folder / key, kept.model_dump_json())


def _has_expired(file: Path) -> bool:
    return not 0 <= time.time() + 60 - file.stat().st_mtime < _KEPT_SECONDS


def check_environment(site: CommandEnvironment, launch: LaunchConfig) -> CheckEnvironment:
    watched = list(map(Path, _SYSTEM))
    for folder in map(Path, launch.environment["PATH"].split(os.pathsep)):
        if folder.is_absolute():
            watched += [folder, *_matching(folder.parent, _IN_A_PREFIX)]
    for each in launch.folders.dependencies:
        watched += [each.source, *_matching(each.source, (*_IN_A_PREFIX, *_IN_A_DEPENDENCY))]
    copies = []
    for mount in launch.tools:
        if mount.source.is_relative_to(launch.folders.tree.parent):  # Each worktree has copies of its own.
            copies += [(str(mount.target), _texts(mount.source))] if mount.access == "read" else []
        elif mount.access != "hidden":
            watched += _installed_in(mount.source)
    stamps = [(str(path), _stamp(path)) for path in dict.fromkeys(watched)]
    settings, variables = site.model_dump(exclude=_OF_THE_RUN), sorted(launch.environment.items())
    # The system's own folders, such as /usr, are too large to search, and only its installer writes there.
    own = {path for path in watched if len(path.parts) > 2 and not path.is_relative_to("/nix")}
    outermost = [path for path in own if own.isdisjoint(path.parents)]
    return CheckEnvironment(digest(version("loopwright"), settings, variables, stamps, copies), outermost)


def last_edit(folders: list[Path]) -> float:
    """Return when any file in the folders last changed, which shows an edit inside an installed package."""
    newest, pending = 0.0, list(map(str, folders))
    while pending:
        with contextlib.suppress(OSError), os.scandir(folder := pending.pop()) as entries:
            changed = os.stat(folder).st_ctime  # noqa: PTH116
            for entry in entries:
                if entry.name in _CACHES:
                    # Making a cache changes its folder, and is no edit.
                    changed = changed if changed > entry.stat().st_ctime else 0
                elif entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                else:
                    # uv and pnpm link a file into each new environment, which changes it but is no edit.
                    file = entry.stat(follow_symlinks=False)
                    newest = max(newest, file.st_mtime if file.st_nlink > 1 else file.st_ctime)
            newest = max(newest, changed)
    return newest


def _installed_in(tool: Path) -> Iterator[Path]:
    """Yield a program or an installation, with the versions in it if it is a version manager's."""
    yield tool
    if not tool.is_dir():
        return
    yield from _matching(tool, (*_IN_A_PREFIX, *_IN_A_MANAGER, "site-packages"))
    for name, patterns in _VERSIONS.items():
        for prefix in _matching(tool if tool.name == name else tool / name, patterns):
            yield from (prefix, *_matching(prefix, _IN_A_PREFIX))


def _texts(copy: Path) -> list[str]:
    files = filter(Path.is_file, (copy, *_matching(copy, ("**/*",))))
    return [file.read_text(errors="replace") for file in files]


def _matching(folder: Path, patterns: tuple[str, ...]) -> Iterator[Path]:
    for pattern in patterns:
        with contextlib.suppress(OSError):
            yield from sorted(path for path in folder.glob(pattern) if path.name not in _CACHES)


def _stamp(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return 0
