"""Finds the stored repositories that a user means by a path, a URL or a name. This blocks."""

import os
from pathlib import Path

from loopwright.adapters.git.command import Git
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import is_url, one_line
from loopwright.domain.runs.repositories import parts_of, short_names


def repos_meant(given: str, known: list[str]) -> list[str]:
    """Return those among `known`. A repository's linked worktrees count as that repository."""
    if is_url(given):
        return [repo for repo in known if is_url(repo) and parts_of(repo) == parts_of(given)]
    path = Path(os.path.realpath(given))
    folders = {repo: Path(repo.removeprefix("file://")) for repo in known}
    exact = [repo for repo, folder in folders.items() if folder == path or repo == given]
    if worktrees := _worktrees(path):
        return [repo for repo, folder in folders.items() if folder in worktrees or repo in exact]
    named = [repo for repo, name in short_names(known).items() if name == given]
    gone = [repo for repo, folder in folders.items() if folder in path.parents and not _worktrees(folder)]
    if found := exact or named or sorted(gone, key=len)[-1:]:
        return found
    raise LoopwrightError(
        f"{one_line(given, 300)} is not a git repository, and no run was made there. "
        "Give a path, a URL, or a name that `loopwright list` shows."
    )


def _worktrees(folder: Path) -> list[Path]:
    if not os.path.isdir(folder):  # noqa: PTH112 - Path's raises on an unreadable parent
        return []
    git = Git.as_user(folder)
    # In a submodule, git lists the git directory in place of the checkout.
    top, listed = git.attempt("rev-parse", "--show-toplevel"), git.attempt("worktree", "list", "--porcelain")
    lines = [f"worktree {top}"] * bool(top) + (listed or "").split("\n")
    return [Path(line.removeprefix("worktree ")) for line in lines if line.startswith("worktree ")]
