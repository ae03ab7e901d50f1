"""Merging two commits in the mirror, with no worktree and none of the repository's own drivers."""

import itertools
from pathlib import Path

from loopwright.adapters.git.command import Git, GitError, check_version, readable
from loopwright.domain.errors import LoopwrightError


def merge(mirror: Path, into: str, commit: str, message: str) -> tuple[str, list[str]]:
    """The merge commit, and the paths that conflict. It holds such files with their markers. Blocks."""
    git = Git.private(mirror)
    if not (shared := git.attempt("merge-base", into, commit)):
        raise LoopwrightError(
            f"{into[:12]} and {commit[:12]} have no history in common, so they cannot be merged. "
            "If the clone is shallow, run `git fetch --unshallow`."
        )
    if shared in (into, commit):
        return (commit if shared == into else into), []
    try:
        output, conflicts = git.raw("merge-tree", "--write-tree", "--name-only", "-z", into, commit), []
    except GitError as error:
        if error.status != 1 or not error.output:  # a conflict exits with 1, and still gives the tree
            check_version()
            raise
        output, conflicts = error.output, _conflicts(error.output)
    tree = output.partition(b"\0")[0].decode()
    return git("commit-tree", tree, "-p", into, "-p", commit, stdin=message.encode()), conflicts


def _conflicts(output: bytes) -> list[str]:
    """Git lists no file for some conflicts between renamed folders. Then its messages have the paths."""
    fields = iter(readable(output).split("\0")[1:])
    if files := list(itertools.takewhile(bool, fields)):
        return files
    for count in itertools.takewhile(str.isdigit, fields):
        *paths, kind, _message = itertools.islice(fields, int(count) + 2)
        files += paths if kind.startswith("CONFLICT") else []
    return list(dict.fromkeys(files)) or ["."]
