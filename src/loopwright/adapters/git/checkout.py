"""Inspects the user's checkout, without locking or writing anything there."""

import contextlib
import filecmp
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from loopwright.adapters.git.command import Git, GitError, readable
from loopwright.adapters.git.secrets import secrets_in_files
from loopwright.adapters.git.staging import commit_files, index_entries, is_never_added
from loopwright.domain.commits.messages import SNAPSHOT
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import refuse_url
from loopwright.domain.workspace.credentials import (
    CREDENTIALS,
    KEY_STORE,
    Edits,
    FoundSecret,
    encrypts,
    is_source,
)
from loopwright.domain.workspace.environment import Checkout
from loopwright.features.memory.schema.entries import is_memory

MAIN_LINES = ("HEAD", "origin/HEAD", "main", "master")
"""Work that names no other branch is for the first of these."""
_MOST_NAMED = 500


def inspect_checkout(path: str) -> Checkout:
    refuse_url(path)
    named = Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 - Path's raises on ~nobody-known
    root = find_root(named)
    answers = Git.as_user(named).attempt("rev-parse", "--show-prefix", "--verify", "HEAD^{commit}")
    if answers is None:
        raise LoopwrightError(f"{root} has no commits yet. Make a first commit, then try again.")
    prefix, _, head = answers.rpartition("\n")
    dirty = sorted(map(readable, _status(Git.as_user(root))))
    return Checkout(root=str(root), head=head, folder=prefix.rstrip("/"), dirty=dirty)


def inspect_edits(checkout: Checkout, to_include: bool = True) -> Edits:
    """Sort the uncommitted changes into those that a run may start from, and those that look like secrets.

    Unless they are `to_include`, all stay out anyway, so only as many are read as a warning could name.
    """
    if not checkout.dirty:
        return Edits()
    git = Git.as_user(Path(checkout.root))
    status = _status(git)
    names = sorted(file for name in status for file in _files_under(git, name))
    found = _exposed(git, checkout.head, names if to_include else names[:_MOST_NAMED])
    edits = Edits(files=[readable(name) for name in names if name not in found])
    for name, (first, *_) in found.items():
        edits.withheld.append(first)
        if first.kind not in (CREDENTIALS, KEY_STORE) and (
            b"M" in status.get(name, b"") or is_source(first.path)
        ):
            edits.withheld_work.append(first.path)
    return edits


def commit_edits(git: Git, head: str) -> str:
    """Commit the uncommitted changes on `head`. A file that gains a secret is never given to git."""

    # These may be ignored files, which the owner has added by force.
    added = git.entries(
        "diff-index", "--cached", "--name-only", "-z", "--no-renames", "--diff-filter=A", head
    )
    paths = {name: git.folder / os.fsdecode(name) for name in added}
    forced = [name for name, path in paths.items() if path.is_file() or path.is_symlink()]

    def admit(names: list[bytes]) -> list[bytes]:
        names = list(
            dict.fromkeys((*names, *(name for name in forced if not is_never_added(readable(name)))))
        )
        left_out = {*_exposed(git, head, names), *_as_checked_out(git, names)}
        return [name for name in names if name not in left_out]

    return commit_files(git, head, SNAPSHOT, move_submodules=True, admit=admit)[0]


def _as_checked_out(git: Git, names: list[bytes]) -> list[bytes]:
    """Find the files that git would encrypt anew or normalise, although nobody has edited them."""
    entries = index_entries(git)
    tracked = [name for name in names if name in entries and entries[name].mode.startswith("10")]
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.suppress(GitError):  # A file that cannot be checked out counts as edited.
            git("checkout-index", f"--prefix={folder}/", "-z", "--stdin", stdin=b"\0".join(tracked))
        same = filecmp.cmpfiles(folder, git.folder, map(os.fsdecode, tracked), shallow=False)[0]
        modes = {path: [Path(root, path).lstat().st_mode for root in (folder, git.folder)] for path in same}
    kind_and_execute = 0o170100
    return [os.fsencode(path) for path, (old, new) in modes.items() if not (old ^ new) & kind_and_execute]


def _exposed(git: Git, head: str, names: list[bytes]) -> dict[bytes, list[FoundSecret]]:
    """Return the secrets in these files, but for those that the owner's git must encrypt."""
    found = secrets_in_files(git, [head], names, by_name=True)
    asked = ("check-attr", "-z", "--stdin", "filter")
    fields = git.raw(*asked, stdin=b"\0".join(found)).split(b"\0")[:-1] if found else []
    for name, used in zip(fields[::3], map(readable, fields[2::3]), strict=True):
        if encrypts(used) and git.attempt("config", "--type=bool", f"filter.{used}.required") == "true":
            del found[name]
    return found


def _status(git: Git) -> dict[bytes, bytes]:
    """Map each changed file to its two status letters."""
    rows = git.entries("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all")
    wanted = (row for row in rows if not (row.startswith(b"??") and is_never_added(readable(row[3:]))))
    return {row[3:]: row[:2] for row in wanted if not is_memory(readable(row[3:]))}


def _files_under(git: Git, name: bytes) -> Iterator[bytes]:
    """Git lists a nested repository as "folder/", but a commit of the edits takes its files."""
    if not name.endswith(b"/"):
        yield name
        return
    folder = git.folder / os.fsdecode(name)
    ours = git.common_dir()  # The nested repository's own configuration could run a program.
    inside = Git.as_user(folder).using(GIT_DIR=ours, GIT_WORK_TREE=folder, GIT_INDEX_FILE=ours / "no-index")
    for inner in inside.entries("ls-files", "-z", "--others", "--exclude-standard"):
        if not is_never_added(readable(inner)):
            yield from _files_under(git, name + inner)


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
