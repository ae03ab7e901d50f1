"""Commits mixtures of the base and a result: old tests with new code, or new tests with old code."""

import os
import tempfile
from pathlib import Path

from loopwright.adapters.git.command import Git
from loopwright.domain.verify.guard.files import FileTree
from loopwright.domain.verify.guard.originals import RestorePlan


def overlay(git: Git, commit: str, base: FileTree, new: FileTree, plan: RestorePlan) -> str:
    """Commit `new`, the files of `commit`, with the plan's paths put back. This blocks, and makes no ref."""
    absent = f"0 {'0' * len(commit)}"
    entries = {path: base.entries.get(path, absent) for path in plan.changed}
    for path, text in plan.rewritten.items():
        blob = git("hash-object", "-w", "--stdin", stdin=text.encode(errors="replace"))
        entries[path] = f"{new.entries[path].split()[0]} {blob}"
    # Removals go first, since a file may have taken a folder's place.
    lines = sorted(os.fsencode(f"{entry}\t{path}\0") for path, entry in entries.items())
    with tempfile.TemporaryDirectory() as folder:
        git = git.using(GIT_INDEX_FILE=Path(folder) / "index")
        git("read-tree", "--end-of-options", commit)
        git("update-index", "-z", "--index-info", stdin=b"".join(lines))
        return git("commit-tree", git("write-tree"), "-p", commit, "-m", "Put some of the base's files back")
