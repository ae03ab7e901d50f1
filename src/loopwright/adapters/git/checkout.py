"""Inspects the user's checkout, without locking or writing anything there."""

import os
from pathlib import Path

from loopwright.adapters.git.command import Git, GitError, readable
from loopwright.adapters.git.staging import is_never_added
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import refuse_url
from loopwright.domain.workspace.environment import Checkout
from loopwright.features.memory.schema.entries import is_memory


def inspect_checkout(path: str) -> Checkout:
    refuse_url(path)
    root = find_root(Path(os.path.expanduser(path)).absolute())  # noqa: PTH111 - Path's raises on ~nobody-known
    git = Git.as_user(root)
    head = git.attempt("rev-parse", "--verify", "HEAD^{commit}")
    if head is None:
        raise LoopwrightError(f"{root} has no commits yet. Make a first commit, then try again.")
    status = git.entries("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all")
    lines = map(readable, status)
    dirty = {line[3:] for line in lines if not (line.startswith("??") and is_never_added(line[3:]))}
    return Checkout(root=str(root), head=head, dirty=sorted(path for path in dirty if not is_memory(path)))


def resolve(repo: str, ref: str) -> str:
    git, verify = Git.as_user(Path(repo)), ("rev-parse", "--verify", "--end-of-options")
    # This takes two steps, since a suffix would become part of a search such as ":/fix".
    found = None if "\0" in ref or ref.startswith("^") else git.attempt(*verify, ref)
    commit = found and git.attempt(*verify, f"{found}^{{commit}}")
    if not commit:
        raise LoopwrightError(f"{ref!r} is not a commit in {repo}. Name a branch, a tag or a commit id.")
    return commit


def find_root(folder: Path) -> Path:
    if not os.path.isdir(folder):  # noqa: PTH112 - Path's raises on an unreadable parent
        raise LoopwrightError(f"There is no folder {folder}. Give the path of a git repository with --repo.")
    try:
        return Path(Git.as_user(folder)("rev-parse", "--show-toplevel"))
    except GitError as error:
        if "not a git repository" in error.detail:
            problem = "is not a git repository. Run `git init` and commit there, or name one with --repo."
        elif "work tree" in error.detail:
            problem = "is a git directory with no working copy. Name a checkout with --repo."
        else:
            raise
        raise LoopwrightError(f"{folder} {problem}") from None
