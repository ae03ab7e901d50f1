"""Finds the dependencies whose versions a change moved."""

import posixpath
import re

from loopwright.domain.verify.output import error_lines
from loopwright.domain.verify.runners import of_all_runners
from loopwright.domain.workspace.installs import decides_setup

_VENDORED = {"vendor", "vendored", "_vendor", "third_party"}
_RUNNERS = set(of_all_runners(lambda runner: runner.frames))
_WHOLE_FILE = (".python-version", ".nvmrc", ".tool-versions", "rust-toolchain")
_NAME = r"@?[A-Za-z][\w./-]{0,99}"
_PINNED = re.compile(
    rf"""(?<![\w./-])({_NAME})(?:\[[\w,-]*\])?"""
    r"""(?: ?(?:[=<>~!]=|[<>]) ?|@[\^~]?| v|["']? ?[=:,] ?(?:\{ ?version = )?["'][\^~<>= ]*"""
    r"""|: (?=\d+\.\d))(\d[\w.*]*)"""
)
_LOCKED_NAME = re.compile(rf'^.name = "({_NAME})"|node_modules/({_NAME})": \{{')


def is_dependency_file(path: str) -> bool:
    is_code = path.endswith((".py", ".js", ".ts")) and posixpath.basename(path) != "setup.py"
    return decides_setup(path, "") and not is_code


def is_restored_by_rollback(path: str, packages: list[str]) -> bool:
    """Return whether a rollback also restores this file: any lock file, or a vendored package."""
    parts = {_plain(part).partition(".")[0] for part in path.split("/")}
    is_vendored = bool(parts & {*_VENDORED, *map(_plain, packages)})
    return is_vendored or (is_dependency_file(path) and _is_lock_file(path))


def moved_packages(path: str, diff: str) -> list[str]:
    """Return the packages whose version differs across one file's diff."""
    if posixpath.basename(path).startswith(_WHOLE_FILE):
        return [posixpath.basename(path)]
    sides: dict[str, set[tuple[str, str]]] = {"-": set(), "+": set()}
    locked = ""
    for line in (line[:2000] for line in diff.split("\n")):
        if _is_lock_file(path) and (found := _LOCKED_NAME.search(line)):
            locked = found[1] or found[2]
        if line[:1] in sides and not line.startswith(("---", "+++")):
            # Outside a lock file, `version` is the project's own.
            pins = {(locked if name == "version" else name, to) for name, to in _PINNED.findall(line[1:])}
            sides[line[0]] |= pins
    return sorted({name for name, _ in sides["-"] ^ sides["+"] if name})


def named_in(message: str, packages: list[str]) -> list[str]:
    """Return the packages that the error or its frames name, except the runner, which is always there."""
    paths = re.findall(r"(?:site-packages|node_modules)/(\S+)", message)
    words = set(re.findall(r"\w+", _plain(" ".join([*error_lines(message), *paths])))) - _RUNNERS
    return [name for name in packages if _plain(name.rpartition("/")[2]) in words]


def _is_lock_file(path: str) -> bool:
    return "lock" in posixpath.basename(path)


def _plain(name: str) -> str:
    return name.lower().replace("-", "_")
