"""Merges two commits of a mirror, with no worktree. Every call blocks.

None of the owner's merge drivers or filters runs here, so two edits of one filtered file conflict.
"""

import itertools
import re
import tempfile
from pathlib import Path

from loopwright.adapters.git.command import Git, GitError, check_version, readable
from loopwright.adapters.git.history import shallow_file
from loopwright.domain.commits.messages import draft_merge
from loopwright.domain.common.errors import LoopwrightError


def merge_base(mirror: Path, one: str, other: str) -> str | None:
    return with_history(mirror).attempt("merge-base", one, other)


def merge(mirror: Path, into: str, commit: str, message: str) -> tuple[str, list[str]]:
    """Return a draft merge, and the paths that conflict. Those files keep their conflict markers."""
    git = with_history(mirror)
    if not (shared := merge_base(mirror, into, commit)):
        raise LoopwrightError(
            f"{into[:12]} and {commit[:12]} have no history in common, so they cannot be merged. "
            "If the clone is shallow, run `git fetch --unshallow`."
        )
    if shared in (into, commit):
        return (commit if shared == into else into), []
    with tempfile.NamedTemporaryFile("w", errors="surrogateescape") as attributes:
        # A bare repository reads no .gitattributes, which may say `merge=union` of a changelog.
        rules = git.attempt("cat-file", "blob", f"{into}:.gitattributes") or ""
        attributes.write("".join(re.findall(r"(?m)^.*\smerge=.*\n", f"{rules}\n")))
        attributes.flush()
        tree, conflicts = _merge_trees(git.configured({"core.attributesFile": attributes.name}), into, commit)
    message = draft_merge(message, bool(conflicts))
    return git("commit-tree", tree, "-p", into, "-p", commit, stdin=message.encode()), conflicts


def with_history(mirror: Path) -> Git:
    return Git.private(mirror).using(GIT_SHALLOW_FILE=shallow_file(mirror))


def _merge_trees(git: Git, into: str, commit: str) -> tuple[str, list[str]]:
    try:
        output, conflicts = git.raw("merge-tree", "--write-tree", "--name-only", "-z", into, commit), []
    except GitError as error:
        if error.status != 1 or not error.output:  # A conflict exits with 1, and still gives the tree.
            check_version()
            raise
        output, conflicts = error.output, _conflicts(error.output)
    return output.partition(b"\0")[0].decode(), conflicts


def _conflicts(output: bytes) -> list[str]:
    """Git lists no file for some conflicts between renamed folders. Then its messages have the paths."""
    fields = iter(readable(output).split("\0")[1:])
    if files := list(itertools.takewhile(bool, fields)):
        return files
    for count in itertools.takewhile(str.isdigit, fields):
        *paths, kind, _message = itertools.islice(fields, int(count) + 2)
        files += paths if kind.startswith("CONFLICT") else []
    return list(dict.fromkeys(files)) or ["."]
