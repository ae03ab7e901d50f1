"""Turns a folder's files into a commit.

`git add` is avoided: it runs git inside nested repositories, under their configuration, and records
a pointer to them instead of their files.
"""

import os
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from loopwright.adapters.git.command import Git
from loopwright.features.memory.schema.entries import MEMORY_PATHS

NEVER_ADDED = (
    *(".venv", "node_modules", "__pycache__", "*.pyc", ".pytest_cache", ".mypy_cache", ".ruff_cache"),
    *(".hypothesis", ".tox", ".nox", ".loopwright-draft-*"),
)
SUBMODULE, _ABSENT = "160000", "000000"

Admit = Callable[[list[bytes]], list[bytes]]
"""Sees the names of the new and changed files before git reads them, and returns those that go in."""


class Entry(NamedTuple):
    mode: str
    blob: str


def index_entries(git: Git) -> dict[bytes, Entry]:
    rows = (row.split(b"\t", 1) for row in git.entries("ls-files", "-z", "--stage"))
    return {name: Entry(*facts.decode().split()[:2]) for facts, name in rows}


def stage_entries(git: Git, entries: dict[bytes, Entry]) -> None:
    rows = [f"{mode} {blob}\t".encode() + name for name, (mode, blob) in entries.items()]
    _update_index(git, rows, source="--index-info")


def stage_files(git: Git, names: list[bytes]) -> None:
    _update_index(git, names, "--add", "--remove", "--replace")


def is_never_added(path: str) -> bool:
    return any(fnmatchcase(part, pattern) for part in path.split("/") for pattern in NEVER_ADDED)


def commit_files(
    git: Git,
    parent: str,
    message: str,
    ignore: Iterable[str] = NEVER_ADDED,
    move_submodules: bool = False,
    admit: Admit = list,
) -> tuple[str, str]:
    """Commit the files in git's folder on `parent`, leaving out changes to memory.

    Return the commit (`parent` if nothing changed), and the tree that has the changes to memory too.
    """
    git("read-tree", "--reset", "--end-of-options", parent)
    changed = _stage_deletions(git, move_submodules)
    stage_files(git, admit([*changed, *_untracked(git, ignore)]))
    tree = whole = git("write-tree")
    if memory := git.entries("diff-tree", "-r", "-z", "--no-renames", parent, whole, "--", *MEMORY_PATHS):
        changes = zip(memory[::2], memory[1::2], strict=True)
        as_before = [b"%s %s\t%s" % (*row[1:].split()[:3:2], name) for row, name in changes]
        _update_index(git, sorted(as_before), source="--index-info")
        tree = git("write-tree")
    if tree == git("rev-parse", f"{parent}^{{tree}}"):
        return parent, whole
    text = message.replace("\0", "").strip().encode(errors="replace") + b"\n"
    return git("commit-tree", "--no-gpg-sign", "-p", parent, tree, stdin=text), whole


def _stage_deletions(git: Git, move_submodules: bool) -> list[bytes]:
    """Remove the files that are gone from the index, and return the names of those that changed."""
    fields = git.entries("diff-files", "-z", "--raw", "--no-renames", "--ignore-submodules=dirty")
    changed: list[bytes] = []
    gone: list[bytes] = []
    for summary, name in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode = summary[1:].decode().split()[:2]
        if old_mode == new_mode == SUBMODULE:
            changed += [name] if move_submodules else []
            continue
        present = new_mode not in (_ABSENT, SUBMODULE) and not _is_special(git, name)
        (changed if present else gone).append(name)
    _update_index(git, gone, "--force-remove")
    return changed


def _untracked(git: Git, ignore: Iterable[str]) -> list[bytes]:
    listing = ("ls-files", "-z", "--others", "--exclude-standard", *(f"--exclude={each}" for each in ignore))
    names = git.entries(*listing)
    # Git lists a nested repository as "folder/", but looks inside once the index has an entry there.
    placeholders: list[bytes] = []
    while nested := {name + b".loopwright-draft-" for name in names if name.endswith(b"/")} - {*placeholders}:
        empty = git("hash-object", "--stdin").encode()
        _update_index(git, [b"100644 %s\t%s" % (empty, name) for name in nested], source="--index-info")
        placeholders += nested
        names = git.entries(*listing)
    _update_index(git, placeholders, "--force-remove")
    return names


def _is_special(git: Git, name: bytes) -> bool:
    """Git cannot store a pipe or a socket that took a tracked file's place."""
    path = git.folder / os.fsdecode(name)
    try:
        return not path.is_symlink() and (path.is_fifo() or path.is_socket())
    except PermissionError:
        return False


def _update_index(git: Git, entries: list[bytes], *options: str, source: str = "--stdin") -> None:
    if entries:
        git("update-index", *options, "-z", source, stdin=b"\0".join(entries) + b"\0")
