"""Which dependencies a change moved."""

import posixpath
import re

from loopwright.domain.installs import decides_setup

_VENDORED = {"vendor", "vendored", "_vendor", "third_party", "third-party"}
_WHOLE_FILE = (".python-version", ".nvmrc", ".tool-versions", "rust-toolchain")
_NAME = r"@?[A-Za-z][\w./-]{0,99}"
_PINNED = re.compile(
    rf"""(?<![\w./-])({_NAME})(?:\[[\w,-]*\])?"""
    r"""(?: ?(?:[=<>~!]=|[<>]) ?|@[\^~]?| v|["']? ?[=:,] ?(?:\{ ?version = )?["'][\^~<>= ]*|: (?=\d+\.\d))(\d[\w.*]*)"""
)
_LOCKED_NAME = re.compile(rf'^.name = "({_NAME})"|node_modules/({_NAME})": \{{')


def is_dependency_file(path: str) -> bool:
    is_code = path.endswith((".py", ".js", ".ts")) and posixpath.basename(path) != "setup.py"
    return decides_setup(path, "") and not is_code


def is_vendored(path: str) -> bool:
    return bool(_VENDORED & set(path.split("/")[:-1]))


def moved_packages(path: str, diff: str) -> list[str]:
    """Those whose version differs between the two sides of one file's diff."""
    if posixpath.basename(path).startswith(_WHOLE_FILE):
        return [posixpath.basename(path)]
    sides: dict[str, set[tuple[str, str]]] = {"-": set(), "+": set()}
    locked = ""
    for line in (line[:2000] for line in diff.split("\n")):
        if "lock" in path and (found := _LOCKED_NAME.search(line)):
            locked = found[1] or found[2]
        if line[:1] in sides and not line.startswith(("---", "+++")):
            # Outside a lock file, `version` is the project's own.
            pins = {(locked if name == "version" else name, to) for name, to in _PINNED.findall(line[1:])}
            sides[line[0]] |= pins
    return sorted({name for name, _ in sides["-"] ^ sides["+"] if name})


def named_in(message: str, packages: list[str]) -> list[str]:
    """The runner is in every traceback, so it does not count."""
    words = set(re.findall(r"\w+", message.lower().replace("-", "_"))) - {"pytest", "python", "jest", "node"}
    return [name for name in packages if name.rpartition("/")[2].lower().replace("-", "_") in words]
