"""Finds the new files of a worktree that git ignores, so that none is lost in silence. Every call blocks."""

import contextlib
import os
from collections.abc import Collection, Iterable
from pathlib import Path

from loopwright.adapters.git.command import Git, GitError, readable
from loopwright.adapters.git.rules import OWNERS_IGNORES
from loopwright.adapters.git.staging import Entry, index_entries
from loopwright.domain.common.secrets import is_dotenv
from loopwright.domain.workspace.ignored import IgnoredFile


def ignored_files(git: Git, never: Iterable[str], taken: Collection[bytes]) -> list[bytes]:
    """List the new files that are neither `taken` into the commit nor matched by a pattern in `never`."""
    new = git.entries("ls-files", "-z", "--others", *(f"--exclude={each}" for each in never))
    return sorted(name for name in set(new) - set(taken) if not name.endswith(b"/"))


def force_added(git: Git, ignored: Collection[bytes]) -> list[bytes]:
    """Return those that the maker gave to `git add -f`. The scratch index can only choose among them."""
    added = _scratch_entries(git).keys() & set(ignored) if ignored else ()
    return sorted(name for name in added if not is_dotenv(Path(readable(name)).name))


def restaged(git: Git) -> list[bytes]:
    """List the files for which the maker's index has another blob than ours."""
    ours = index_entries(git)
    return [name for name, entry in _scratch_entries(git).items() if ours.get(name, entry).blob != entry.blob]


def _scratch_entries(git: Git) -> dict[bytes, Entry]:
    index = git.folder / ".git/index"
    if os.path.realpath(index) == str(index) and os.path.isfile(index):  # noqa: PTH113
        with contextlib.suppress(GitError):
            return index_entries(git.using(GIT_INDEX_FILE=index))
    return {}


def with_rules(git: Git, paths: Collection[str]) -> list[IgnoredFile]:
    """Return those of the paths that git ignores, each with its rule."""
    asked = b"\0".join(b"./" + os.fsencode(path) for path in paths)  # A colon would begin a pathspec's magic.
    try:
        output = git.raw("check-ignore", "--verbose", "-z", "--stdin", stdin=asked) if paths else b""
    except GitError as error:  # None is ignored.
        output = error.output
    fields, found = iter(readable(output).split("\0")), []
    for source, line, pattern, path in zip(fields, fields, fields, fields, strict=False):
        where = "the owner's own ignore rules" if source.endswith(OWNERS_IGNORES) else f"{source}:{line}"
        if not pattern.startswith("!"):
            found.append(IgnoredFile(path=path.removeprefix("./"), rule=f"`{pattern}` in {where}"))
    return found


def is_new_text(path: Path, since: float) -> bool:
    """Tell whether this is a text file that was written lately, with no link on the way to it."""
    with contextlib.suppress(OSError, ValueError):
        if path.is_file() and path.stat().st_ctime >= since and os.path.realpath(path) == str(path):
            with path.open("rb") as file:
                return b"\0" not in file.read(8000)
    return False
