"""Reads the owner's history together with a mirror's, and writes only to a scratch folder. Calls block."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from loopwright.adapters.git.command import Git, GitError, readable
from loopwright.adapters.git.merging import merge
from loopwright.domain.commits.messages import RUN_TRAILER
from loopwright.domain.workspace.likeness import Patch
from loopwright.features.memory.schema.entries import MEMORY_PATHS

_COMMIT_LINE = re.compile(r"^[0-9a-f]{40,64}\n", re.MULTILINE)
_TRAILER = re.compile(rf"^\s*{RUN_TRAILER}: *(\S+)", re.MULTILINE | re.IGNORECASE)
_NOT_MEMORY = [f":!{path}" for path in MEMORY_PATHS]
_MESSAGES = ("--no-commit-header", "--format=%H %P%n%B%x00", "--ignore-missing")


class Change(NamedTuple):
    base: str
    commit: str


class Commit(NamedTuple):
    id: str
    parents: list[str]
    message: str

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]

    @property
    def runs(self) -> set[str]:
        """Return the runs that its trailers name. `git merge --squash` indents them."""
        return set(_TRAILER.findall(self.message))

    @property
    def change(self) -> Change:
        return Change(self.parents[0], self.id)


@contextlib.contextmanager
def reading_history(owner: Git, mirror: Path | None = None) -> Iterator["HistoryReader"]:
    """The scratch repository has none of the owner's settings, so no merge driver of theirs runs."""
    with tempfile.TemporaryDirectory(prefix="loopwright-") as folder:
        git, common = Git.private(Path(folder)), owner.common_dir()
        git("init", "--bare", "--template=", f"--object-format={owner('rev-parse', '--show-object-format')}")
        sources = [each / "objects" for each in (common, mirror) if each and each.exists()]
        Path(folder, "objects/info/alternates").write_bytes(b"\n".join(map(os.fsencode, sources)))
        with contextlib.suppress(FileNotFoundError):
            shutil.copy(common / "shallow", folder)
        yield HistoryReader(git)


class HistoryReader:
    """Answers are cached and fetched in batches, since hundreds of results ask about the same commits."""

    def __init__(self, git: Git) -> None:
        self.git = git
        self._logs: dict[tuple[str, ...], list[Commit]] = {}
        self._commits: dict[str, Commit | None] = {}
        self._files: dict[Change, set[str]] = {}
        self._patches: dict[Change, Patch] = {}
        self._merges: dict[tuple[Change, str], tuple[str, bool]] = {}

    def log(self, tip: str, *without: str) -> list[Commit]:
        """List the commits that only `tip` leads to, parents first."""
        if (asked := (tip, "--not", *without)) not in self._logs:
            self._logs[asked] = self._read("--topo-order", "--reverse", *asked)
        return self._logs[asked]

    def commits(self, ids: Iterable[str]) -> list[Commit]:
        """Return those of these commits that exist."""
        ids = list(filter(None, ids))
        if unknown := dict.fromkeys(each for each in ids if each not in self._commits):
            self._commits |= unknown
            self._read("--no-walk", "--stdin", stdin=_lines(unknown))
        return [found for each in ids if (found := self._commits[each])]

    def is_ancestor(self, older: str, newer: str) -> bool:
        return older == newer or self.git.attempt("merge-base", "--is-ancestor", older, newer) is not None

    def descendants(self, commit: str, tip: str) -> dict[str, Commit]:
        return {each.id: each for each in self._read("--ancestry-path", f"{commit}..{tip}")}

    def files(self, changes: Sequence[Change]) -> list[set[str]]:
        unknown = [each for each in dict.fromkeys(changes) if each not in self._files]
        for change, text in zip(unknown, self._diffs(unknown, "--raw"), strict=True):
            self._files[change] = {line.partition("\t")[2] for line in text.split("\n") if line}
        return [self._files[each] for each in changes]

    def patches(self, changes: Sequence[Change]) -> list[Patch]:
        unknown = [each for each in dict.fromkeys(changes) if each not in self._patches]
        texts = self._diffs(unknown, "--patch", "--no-prefix", "--unified=10")
        self._patches |= {change: Patch.read(text) for change, text in zip(unknown, texts, strict=True)}
        return [self._patches[each] for each in changes]

    def applied(self, change: Change, onto: str) -> tuple[str, bool]:
        """Return a commit with `change` made on `onto`, and whether that conflicts, which leaves markers."""
        if change.base == onto:
            return change.commit, False
        if (change, onto) not in self._merges:
            root = self.git("commit-tree", f"{change.base}^{{tree}}")
            sides = (
                self.git("commit-tree", f"{side}^{{tree}}", "-p", root) for side in (onto, change.commit)
            )
            merged, conflicts = merge(self.git.folder, next(sides), next(sides), "")
            self._merges[change, onto] = merged, bool(conflicts)
        return self._merges[change, onto]

    def holds(self, commit: str, change: Change) -> bool:
        """Tell whether making the change on `commit` changes nothing."""
        try:
            merged, conflicts = self.applied(change, commit)
        except GitError:  # A partial clone lacks the files of most commits.
            return False
        return not (conflicts or self.diff(commit, merged))

    def diff(self, old: str, new: str) -> bytes:
        """Leave out memory's files, which loopwright writes and an owner commits along with anything."""
        options = ("-r", "--patch", "--binary", "-M")
        return b"" if old == new else self.git.raw("diff-tree", *options, old, new, "--", *_NOT_MEMORY)

    def _diffs(self, changes: list[Change], *options: str) -> list[str]:
        if not changes:
            return []
        pairs = _lines(f"{each.commit} {each.base}" for each in changes)
        try:
            text = self.git.raw(
                "diff-tree", "--stdin", "--always", "-r", "--no-renames", *options, stdin=pairs
            )
        except GitError:
            text = b""
        if len(parts := _COMMIT_LINE.split(readable(text))[1:]) == len(changes):
            return parts
        # In a partial clone, one missing object spoils the whole batch.
        half = len(changes) // 2
        return self._diffs(changes[:half], *options) + self._diffs(changes[half:], *options) if half else [""]

    def _read(self, *arguments: str, stdin: bytes = b"") -> list[Commit]:
        found = []
        for entry in readable(self.git.raw("rev-list", *_MESSAGES, *arguments, stdin=stdin)).split("\0")[:-1]:
            ids, _, message = entry.lstrip("\n").partition("\n")
            own, *parents = ids.split()
            self._commits[own] = commit = Commit(own, parents, message)
            found.append(commit)
        return found


def _lines(items: Iterable[str]) -> bytes:
    return "".join(f"{item}\n" for item in items).encode()
