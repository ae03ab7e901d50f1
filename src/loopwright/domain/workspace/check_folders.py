"""The folders of a repository in which a run's checks work. Each is relative to the root, which is "".

Commands start at the root, so what a user typed in a folder is rewritten to mean the same from there.
"""

import posixpath
import re
import shlex
from collections.abc import Iterable, Sequence

from loopwright.domain.verify.criteria import Criterion

_WORD = r"""(?:[\w@%+=:,./-]|'[^']*'|"[^"$`\\]*")+"""
_ENTERS = re.compile(rf"\b(?:cd|pushd) +(?:-- +)?({_WORD})")
_BEGINS_BY_ENTERING = re.compile(rf"cd +({_WORD}) *(?:&&|\|\| exit;) *")
_OUTLIVES_AND = re.compile(r"[;\n]|\|\||(?<![&<>|])&(?![&>])|^\s*#")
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


def entered(code: str) -> list[str]:
    """List the folders that shell code changes to, each read from the root and from the one before."""
    found: list[str] = []
    for target in map(_unquoted, _ENTERS.findall(code)):
        found += [target, *(plain(posixpath.join(last, target)) for last in found[-1:])]
    return [folder for folder in found if not folder.startswith(("/", ".."))]


def is_named(folder: str, checks: Iterable[str]) -> bool:
    """Tell whether a check names this folder, or a path in it."""
    word = re.compile(rf"""(?:^|[\s='"(])(?:\./)?{re.escape(folder)}(?![\w.-])""")
    return bool(folder) and any(word.search(check) for check in checks)


def folder_of(command: str, checks: Sequence[str], started_in: str) -> str:
    """Return the folder in which a command works, if it changes to one that a check also changes to."""
    known = [folder for check in checks for folder in entered(check)]
    whole = [check for check in checks if check == command or f"={shlex.quote(check)}\n" in command]
    if whole and (folders := entered(whole[0])):
        return folders[-1]
    found = (
        folder for folder in known if re.search(rf"""\bcd +[-'"./ ]*{re.escape(folder)}(?![\w.-])""", command)
    )
    return max(found, key=len, default=started_in)


def folder_inside(path: str) -> str:
    """Return the plain form of a folder's path, which is empty for the root."""
    if posixpath.normpath(path).split("/")[0] in ("", "..") or len(path) > 1000 or "\0" in path:
        raise ValueError("give a folder of the repository, relative to its root")
    return plain(path)


def in_folder(command: str, folder: str) -> str:
    """Return a command that runs this one in `folder`. One that enters it already stays as it is."""
    if not folder or split_folder(command)[0] == folder:
        return command
    word = shlex.quote(f"./{folder}" if folder.startswith("-") else folder)
    # After `cd x && a & b`, or a `cd` that failed, the rest would run at the root.
    return f"cd {word} || exit; {command}" if _OUTLIVES_AND.search(command) else f"cd {word} && {command}"


def split_folder(command: str) -> tuple[str, str]:
    """Return the folder that a command enters first, or "" if it does not begin so, and the rest of it."""
    if not (found := _BEGINS_BY_ENTERING.match(command)):
        return "", command
    return _unquoted(found[1]), command[found.end() :]


def _unquoted(word: str) -> str:
    return plain(shlex.split(word)[0])


def with_folder(patterns: list[str], folder: str) -> list[str]:
    """Add what each gitignore pattern that names a path means from `folder`. A bare name matches anywhere."""
    paths = (each for each in patterns if folder and "/" in each.rstrip("/") and not each.startswith("/"))
    return list(dict.fromkeys([*patterns, *(pattern_in_folder(each, folder) for each in paths)]))


def pattern_in_folder(pattern: str, folder: str) -> str:
    """Return the pattern for the root that matches what this one would in the folder's .gitignore."""
    if not folder or pattern.startswith(("/", f"{folder}/")):
        return pattern
    sign, path = ("!", pattern[1:]) if pattern.startswith("!") else ("", pattern)
    literal = re.sub(r"([\\*?\[])", r"\\\1", folder)
    joined = posixpath.normpath(f"/{literal}/{path if '/' in path.rstrip('/') else f'**/{path}'}")
    return sign + joined + "/" * path.endswith("/")


def criterion_in_folder(criterion: Criterion, folder: str) -> Criterion:
    moved = criterion.model_copy(deep=True)
    moved.command = moved.command and in_folder(moved.command, folder)
    if scene := moved.scene:
        scene.serve = scene.serve and in_folder(scene.serve, folder)
        scene.draw = scene.draw and in_folder(scene.draw, folder)
        if scene.image and not scene.image.startswith(f"{folder}/"):
            scene.image = posixpath.join(folder, scene.image)
    return moved
