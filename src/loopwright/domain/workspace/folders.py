"""Makes what a user typed in a folder of the repository mean the same from its root, where commands start."""

import posixpath
import re
import shlex

from loopwright.domain.verify.criteria import Criterion

_WORD = r"""(?:[\w@%+=:,./-]|'[^']*'|"[^"$`\\]*")+"""
_ENTERS = re.compile(rf"\bcd +({_WORD})")
_BEGINS_BY_ENTERING = re.compile(rf"cd +({_WORD}) *(?:&&|\|\| exit;) *")
_OUTLIVES_AND = re.compile(r"[;\n]|\|\||(?<![&<>|])&(?![&>])|^\s*#")


def folder_inside(path: str) -> str:
    """Return the plain form of a folder's path, which is empty for the root."""
    plain = posixpath.normpath(path)
    if plain.split("/")[0] in ("", "..") or len(plain) > 1000 or "\0" in plain:
        raise ValueError("give a folder of the repository, relative to its root")
    return "" if plain == "." else plain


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


def folders_entered(text: str) -> set[str]:
    """Return each folder that shell code enters with a plain `cd`, alone or after those before it."""
    folders = {""}
    for word in _ENTERS.findall(text)[:8]:
        folders |= {posixpath.normpath(posixpath.join(at, _unquoted(word))) for at in folders}
    return folders | {_unquoted(word) for word in _ENTERS.findall(text)}


def _unquoted(word: str) -> str:
    return posixpath.normpath(shlex.split(word)[0])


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
