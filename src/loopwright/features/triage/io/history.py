"""Reads the commits behind a failure, and their dependency changes. Every call blocks."""

import os
import tempfile
from pathlib import Path

from loopwright.adapters.git.checkout import resolve
from loopwright.adapters.git.command import Git, readable
from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.triage.logic.inquiry import SEARCH_DEPTH, DependencyChange
from loopwright.features.triage.logic.versions import (
    is_dependency_file,
    is_restored_by_rollback,
    moved_packages,
)

_MOST_COMMITS = 4096
_MOST_FILES = 100


def good_commit(repo: str, ref: str, base: str) -> str:
    commit = resolve(repo, ref)
    if commit == base or Git.as_user(Path(repo)).attempt("merge-base", "--is-ancestor", commit, base) is None:
        raise LoopwrightError(f"{ref!r} does not come before {base[:8]}. Give --last-good an earlier commit.")
    return commit


def first_parents(mirror: Path, base: str, good: str | None) -> list[str]:
    """List commits from `base` back to `good`, or else to the search depth."""
    most, until = (_MOST_COMMITS, [f"^{good}"]) if good else (SEARCH_DEPTH + 1, [])
    line = Git.private(mirror)("rev-list", "--first-parent", f"--max-count={most}", base, *until).split()
    return [*line, good] if good else line


def dependency_change(mirror: Path, old: str, new: str, base: str | None) -> DependencyChange:
    """With a `base`, also commit a rollback onto it, in the mirror only and under no ref."""
    git, change = Git.private(mirror), DependencyChange()
    fields = git.entries("diff-tree", "-r", "-z", "--no-renames", old, new)
    changed = dict(zip(fields[1::2], fields[::2], strict=True))
    for name in [name for name in changed if is_dependency_file(readable(name))][:_MOST_FILES]:
        diff = git.raw("diff-tree", "-p", old, new, "--", f":(literal){os.fsdecode(name)}")
        if moved := moved_packages(readable(name), readable(diff)):
            change.files.append(readable(name))
            change.packages = sorted({*change.packages, *moved})
    if base and change.packages:
        entries = [
            b"%s %s\t%s\0" % (*summary[1:].split()[:3:2], name)
            for name, summary in changed.items()
            if readable(name) in change.files or is_restored_by_rollback(readable(name), change.packages)
        ]
        with tempfile.TemporaryDirectory() as folder:
            git = git.using(GIT_INDEX_FILE=Path(folder) / "index")
            git("read-tree", base)
            git("update-index", "-z", "--index-info", stdin=b"".join(sorted(entries)))
            message = f"Roll back {', '.join(change.packages[:3])} as of {old[:8]}"
            change.rollback = git("commit-tree", git("write-tree"), "-p", base, "-m", message)
    return change
