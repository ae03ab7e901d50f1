"""The folders of a repository in which a run's checks work. Each is relative to the root, which is ""."""

import posixpath
import re
from collections.abc import Iterable

_CD = re.compile(r"""\b(?:cd|pushd) +(?:-- +)?(?:'([^']+)'|"([^"]+)"|([^\s;&|)'"]+))""")
_AUXILIARY = re.compile(
    r"(^|/)(\.[^/]+|_*(tests?|fixtures?|testdata|test[-_]data|examples?|samples?|demos?|templates?|docs?|"
    r"benchmarks?|playgrounds?|vendor|vendored|third[-_]party|node_modules|site-packages)_*|[^/]*\{\{[^/]*)(/|$)"
)


def is_auxiliary(folder: str) -> bool:
    """Tell whether a manifest in this folder is likely to be of a fixture, an example or vendored code."""
    return bool(_AUXILIARY.search(folder))


def plain(path: str) -> str:
    path = posixpath.normpath(path)
    return "" if path == "." else path


def upwards(folder: str) -> list[str]:
    """List a folder and each one above it, the nearest first."""
    parts = folder.split("/") if folder else []
    return ["/".join(parts[:depth]) for depth in range(len(parts), -1, -1)]


def entered(check: str) -> list[str]:
    """List the folders that a check changes to, each read from the root and from the one before."""
    found: list[str] = []
    for match in _CD.finditer(check):
        target = match[1] or match[2] or match[3]
        found += [plain(target), *(plain(posixpath.join(last, target)) for last in found[-1:])]
    return [folder for folder in found if not folder.startswith(("/", ".."))]


def is_named(folder: str, checks: Iterable[str]) -> bool:
    """Tell whether a check names this folder, or a path in it."""
    word = re.compile(rf"""(?:^|[\s='"(])(?:\./)?{re.escape(folder)}(?![\w.-])""")
    return bool(folder) and any(word.search(check) for check in checks)


def folder_of(command: str, checks: Iterable[str], started_in: str) -> str:
    """Return the folder in which a command works, if it changes to one that a check also changes to."""
    known = [folder for check in checks for folder in entered(check)]
    found = (
        folder for folder in known if re.search(rf"""\bcd +[-'"./ ]*{re.escape(folder)}(?![\w.-])""", command)
    )
    return max(found, key=len, default=started_in)
