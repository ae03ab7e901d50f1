"""Merging two commits in the mirror, with no worktree and none of the repository's own drivers."""

import re
from pathlib import Path

from loopwright.adapters.git.command import Git, GitError, readable
from loopwright.domain.errors import LoopwrightError

# A conflict exits with 1, and still gives the tree.
_ALLOW_CONFLICTS = ("sh", "-c", '"$@"; [ $? -le 1 ]', "sh")


def merge(mirror: Path, into: str, commit: str, message: str) -> tuple[str, list[str]]:
    """The merge commit, and the files that it holds with conflict markers. Blocks."""
    git = Git.private(mirror)
    shared = git("merge-base", into, commit)
    if shared in (into, commit):
        return (commit if shared == into else into), []
    try:
        tolerant = Git(git.folder, git.environment, _ALLOW_CONFLICTS)
        tree, *conflicts = tolerant.entries(
            "merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", into, commit
        )
    except GitError as error:
        if re.search("usage:|unknown rev", error.detail):
            raise LoopwrightError("Merging needs git 2.38 or later. Upgrade git, and start again.") from None
        raise
    merged = git("commit-tree", tree.decode(), "-p", into, "-p", commit, stdin=message.encode())
    return merged, [readable(name) for name in conflicts if name]
