"""Commits the new code with the base commit's tests and runner configuration. Every call blocks."""

import functools
import os
import tempfile
from pathlib import Path

from loopwright.adapters.git.command import Git
from loopwright.domain.verify.guard.files import FileTree
from loopwright.domain.verify.guard.originals import BaseTestsOverlay, plan_originals


def overlay(
    mirror: Path, base: str, commit: str, commands: list[str], reported: list[str]
) -> BaseTestsOverlay | None:
    """Make the commit in the mirror, under no ref. Return None if `commit` changed no test or runner."""
    git = Git.private(mirror)
    old, new = _entries(git, base), _entries(git, commit)
    plan = plan_originals(_tree(git, old), _tree(git, new), commands, reported)
    if not plan.changed:
        return None
    absent = f"0 {'0' * len(commit)}"
    entries = {path: old.get(path, absent) for path in plan.changed}
    for path, text in plan.rewritten.items():
        blob = git("hash-object", "-w", "--stdin", stdin=text.encode(errors="replace"))
        entries[path] = f"{new[path].split()[0]} {blob}"
    # Removals go first, since a file may have taken a folder's place.
    lines = sorted(os.fsencode(f"{entry}\t{path}\0") for path, entry in entries.items())
    with tempfile.TemporaryDirectory() as folder:
        git = git.using(GIT_INDEX_FILE=Path(folder) / "index")
        git("read-tree", "--end-of-options", commit)
        git("update-index", "-z", "--index-info", stdin=b"".join(lines))
        restored = git("commit-tree", git("write-tree"), "-p", commit, "-m", "Put the base's tests back")
    return plan.made(restored)


def _entries(git: Git, commit: str) -> dict[str, str]:
    rows = git.entries("ls-tree", "-r", "-z", "--end-of-options", commit)
    pairs = (os.fsdecode(row).split("\t", 1) for row in rows)
    return {path: " ".join(entry.split()[::2]) for entry, path in pairs}


def _tree(git: Git, entries: dict[str, str]) -> FileTree:
    @functools.cache
    def read(path: str) -> str:
        mode, _, blob = entries.get(path, "").partition(" ")
        return git.raw("cat-file", "blob", blob).decode(errors="replace") if mode.startswith("10") else ""

    return FileTree(entries, read)
