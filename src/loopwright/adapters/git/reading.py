"""Reads the files and diffs of a mirror's commits within bounds, since a maker chose their size.

Every call blocks.
"""

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from loopwright.adapters.git.command import Git, GitError, readable
from loopwright.domain.verify.guard.files import FileTree
from loopwright.domain.workspace.changes import DIFF_ROOM, MOST_FILES, FileChange, fit_diff, reading_order

DIFF = ("diff", "--no-ext-diff", "--no-textconv", "--no-color")
_LONGEST_FILE = 2**20
_COMMIT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
# Git loads both versions of a file to compare them. Past this size it calls the file binary.
_BOUNDED = {"core.bigFileThreshold": "20m"}


def file_tree(git: Git, commit: str) -> FileTree:
    """Each entry is a mode and an object's id. A very long file reads as its entry."""
    return _recent_tree(git.folder, commit) if _are_fixed(git, commit) else _read_tree(git, commit)


def _are_fixed(git: Git, *commits: str) -> bool:
    """Tell whether these are ids, and git has no settings that could change what it says of them."""
    return all(map(_COMMIT_ID.fullmatch, commits)) and git == Git.private(git.folder)


@functools.lru_cache(maxsize=8)
def _recent_tree(mirror: Path, commit: str) -> FileTree:
    """A commit never changes, and each step of verifying it reads the same two."""
    return _read_tree(Git.private(mirror), commit)


def tree_id(git: Git, commit: str) -> str:
    return _recent_tree_id(git.folder, commit) if _are_fixed(git, commit) else _read_tree_id(git, commit)


@functools.lru_cache(maxsize=256)
def _recent_tree_id(mirror: Path, commit: str) -> str:
    return _read_tree_id(Git.private(mirror), commit)


def _read_tree_id(git: Git, commit: str) -> str:
    return git("rev-parse", "--verify", "--end-of-options", f"{commit}^{{tree}}")


def _read_tree(git: Git, commit: str) -> FileTree:
    rows = git.entries("ls-tree", "-r", "-z", "--end-of-options", commit)
    pairs = (os.fsdecode(row).split("\t", 1) for row in rows)
    entries = {path: " ".join(entry.split()[::2]) for entry, path in pairs}

    @functools.lru_cache(maxsize=100)
    def read(path: str) -> str:
        mode, _, blob = entries.get(path, "").partition(" ")
        if not mode.startswith("10"):
            return ""
        with git.stream("cat-file", "blob", blob) as output:
            data = output.read(_LONGEST_FILE + 1)
        return entries[path] if len(data) > _LONGEST_FILE else readable(data)

    return FileTree(entries, read)


def file_changes(git: Git, base: str, commit: str) -> list[FileChange]:
    is_fixed = _are_fixed(git, base, commit)
    fields = iter(_recent_counts(git.folder, base, commit) if is_fixed else _counts(git, base, commit))
    changes = []
    for field in fields:
        added, removed, path = field.split("\t", 2)
        old, path = (None, path) if path else (next(fields), next(fields))
        plus, minus = (int(count.strip("-") or 0) for count in (added, removed))
        changes.append(
            FileChange(path=path, added=plus, removed=minus, binary=added == "-", renamed_from=old)
        )
    return changes


@functools.lru_cache(maxsize=8)
def _recent_counts(mirror: Path, base: str, commit: str) -> tuple[str, ...]:
    return _counts(Git.private(mirror), base, commit)


def _counts(git: Git, base: str, commit: str) -> tuple[str, ...]:
    options = ("--numstat", "-z", "--find-renames", "--end-of-options")
    return tuple(map(readable, git.configured(_BOUNDED).entries(*DIFF, *options, base, commit, "--")))


def short_diff(git: Git, base: str, commit: str) -> str:
    """Return as much of the diff as a model is shown."""
    is_fixed = _are_fixed(git, base, commit)
    return _recent_diff(git.folder, base, commit) if is_fixed else _read_diff(git, base, commit)


@functools.lru_cache(maxsize=8)
def _recent_diff(mirror: Path, base: str, commit: str) -> str:
    """The guard and each verifier are shown the same one."""
    return _read_diff(Git.private(mirror), base, commit)


def _read_diff(git: Git, base: str, commit: str) -> str:
    changes = {each.path: each for each in file_changes(git, base, commit)}
    paths = []
    if len(changes) > MOST_FILES:
        chosen = reading_order(list(changes))[:MOST_FILES]
        paths = [name for path in chosen for name in (path, changes[path].renamed_from) if name]
    patches: dict[str, bytearray] = {}
    git = git.using(GIT_LITERAL_PATHSPECS="1").configured(_BOUNDED)
    with git.stream(*DIFF, "--find-renames", "--end-of-options", base, commit, "--", *paths) as output:
        patch, starts_a_line = bytearray(), True
        while piece := output.readline(DIFF_ROOM):
            if starts_a_line and piece.startswith(b"diff --git "):
                patch = patches.setdefault(readable(piece).rstrip('"\n').rpartition(" b/")[2], bytearray())
            if len(patch) <= 4 * DIFF_ROOM:  # A character takes at most four bytes.
                patch += piece
            starts_a_line = piece.endswith(b"\n")
    texts = {path: readable(bytes(patch)).replace("\0", "\ufffd") for path, patch in patches.items()}
    return fit_diff(texts, max(len(changes), len(texts)))


def search(git: Git, commit: str, words: list[str]) -> Iterator[tuple[str, str]]:
    """Yield the path and the word, each time that a text file holds one of these whole words."""
    options = ("-I", "-z", "--only-matching", "--fixed-strings", "--word-regexp", "--max-count=1000")
    try:
        with git.stream("grep", *options, *(f"-e{word}" for word in words), commit, "--") as output:
            for line in output:
                path, _, word = readable(line).removesuffix("\n").partition("\0")
                yield path.removeprefix(f"{commit}:"), word
    except GitError as error:
        if error.status != 1:  # This status means that nothing matched.
            raise
