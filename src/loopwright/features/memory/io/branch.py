"""Memory on its own branch, seen together with what the user has committed since. Every call blocks."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from difflib import SequenceMatcher
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from loopwright.adapters.git.branches import is_checked_out
from loopwright.adapters.git.checkout import resolve
from loopwright.adapters.git.command import Git, GitError, readable
from loopwright.adapters.git.remotes import Remote
from loopwright.adapters.host.files import decode
from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.memory.io.folders import MOST_FILE_BYTES, check_size
from loopwright.features.memory.schema.entries import MEMORY_PATHS, is_memory

BRANCH = "loopwright/memory"
_REF = f"refs/heads/{BRANCH}"
_PLAIN = ("100644", "100755")


class _Blob(NamedTuple):
    mode: str
    id: str
    size: int


class Branch:
    """A snapshot of memory's files. Make a new one after each change."""

    def __init__(self, repo: str, at: str = "") -> None:
        """With the commit `at`, the snapshot holds only what that commit does, and is only for reading."""
        self._git, self._remote = Git.as_user(Path(repo)), Remote.behind(repo)
        if self._remote:
            self._remote.refresh()
        self._head = resolve(repo, at or "HEAD")
        self._tip = "" if at else self._git.attempt("rev-parse", "--verify", _REF) or ""
        self._fork = self._tip and (self._git.attempt("merge-base", self._head, self._tip) or "")
        commits = (self._fork, self._head, self._tip)
        trees = {commit: self._list(commit) for commit in set(commits)}
        self._base, self._theirs, self._ours = (trees[commit] for commit in commits)
        self._paths = sorted(path for path in self._theirs | self._ours if self._versions(path))
        self._contents: dict[str, bytes] = {}

    def read(self, path: str) -> bytes | None:
        self._refuse_links(path)
        versions = self._versions(path)
        for blob in versions:
            check_size(blob.size)
        self.preload([path])
        contents = [self._contents[blob.id] for blob in versions]
        if len(contents) > 1:
            return merge(contents[2] if len(contents) > 2 else b"", contents[0], contents[1])
        return contents[0] if contents else None

    def files(self, folder: str) -> list[str]:
        inside = (path.removeprefix(f"{folder}/") for path in self._paths if path.startswith(f"{folder}/"))
        return [path for path in inside if "/." not in f"/{path}"]

    def children(self, folder: str) -> list[str]:
        self._refuse_links(folder)
        return sorted({path.split("/")[0] for path in self.files(folder)})

    def preload(self, paths: Iterable[str]) -> None:
        blobs = {blob for path in paths for blob in self._versions(path) if blob.mode in _PLAIN}
        wanted = [blob for blob in blobs if blob.id not in self._contents and blob.size <= MOST_FILE_BYTES]
        if not wanted:
            return
        output = self._git.raw("cat-file", "--batch", stdin="".join(f"{b.id}\n" for b in wanted).encode())
        end = -1
        for blob in wanted:
            start = output.index(b"\n", end + 1) + 1
            end = start + blob.size
            self._contents[blob.id] = output[start:end]

    def swap(self, path: str, old: bytes | None, new: bytes, message: str) -> bool:
        return self._commit({path: new}, message)

    def remove(self, files: Mapping[str, bytes], message: str) -> bool:
        self.preload(files)
        return self._commit({path: None for path, old in files.items() if self.read(path) == old}, message)

    def is_link(self, path: str) -> bool:
        return any(blob.mode not in _PLAIN for blob in self._versions(path))

    def _commit(self, changes: Mapping[str, bytes | None], message: str) -> bool:
        if is_checked_out(self._git, _REF):
            raise LoopwrightError(f"The branch {BRANCH} is checked out. Switch to another, then try again.")
        parents = self._parents()
        tree = self._tree(parents[-1], changes)
        options = [word for parent in parents for word in ("-p", parent)]
        commit = self._git("commit-tree", tree, *options, stdin=f"{message}\n".encode())
        if self._remote:
            return self._remote.swap(_REF, commit, self._tip)
        try:
            self._git("update-ref", "--no-deref", "-m", "loopwright: memory", _REF, commit, self._tip)
        except GitError:
            if (self._git.attempt("rev-parse", "--verify", _REF) or "") != self._tip:
                return False
            raise
        return True

    def _parents(self) -> list[str]:
        """Return the next commit's parents. The last one supplies the files that are not memory."""
        if self._fork == self._tip:  # There is no branch yet, or the user has merged it.
            return [self._head]
        if self._fork and self._theirs != self._base:
            # Taking in the user's edits now spares them a conflict later. Code is never merged.
            changed = self._git.entries("diff-tree", "-r", "--name-only", "-z", self._fork, self._tip)
            if all(is_memory(readable(path)) for path in changed):
                return [self._tip, self._head]
        return [self._tip]

    def _tree(self, start: str, changes: Mapping[str, bytes | None]) -> str:
        there = self._theirs if start == self._head else self._ours
        lines = []
        for name in sorted({*changes, *filter(is_memory, self._theirs | self._ours)}):
            versions = self._versions(name)
            data = changes[name] if name in changes else self.read(name) if len(versions) > 1 else None
            if data is not None:
                blob = self._git("hash-object", "-w", "--stdin", stdin=data)
                lines.append(f"{versions[0].mode if versions else _PLAIN[0]} {blob}\t{name}\0")
            elif name in changes or not versions:
                lines.append(f"0 {'0' * len(start)}\t{name}\0")
            elif versions[0] != there.get(name):
                lines.append(f"{versions[0].mode} {versions[0].id}\t{name}\0")
        with tempfile.TemporaryDirectory() as scratch:
            git = self._git.using(GIT_INDEX_FILE=Path(scratch, "index"))
            git("read-tree", start)
            git("update-index", "-z", "--index-info", stdin=os.fsencode("".join(lines)))
            return git("write-tree")

    def _versions(self, path: str) -> list[_Blob]:
        """Return at most one blob if no merge is needed, or else the user's, the branch's and their base."""
        base, theirs, ours = self._base.get(path), self._theirs.get(path), self._ours.get(path)
        if ours in (base, theirs):
            found = [theirs]
        elif theirs == base:
            found = [ours]
        else:
            found = [theirs, ours, base] if theirs and ours else [theirs or ours]
        return [blob for blob in found if blob]

    def _refuse_links(self, path: str) -> None:
        for step in (path, *map(str, PurePosixPath(path).parents)):
            if self.is_link(step):
                raise LoopwrightError(
                    f"{step} is a link or a submodule, which memory on a branch does not follow. "
                    "Commit the files themselves."
                )

    def _list(self, commit: str) -> dict[str, _Blob]:
        blobs = {}
        tops = {path.split("/")[0] for path in MEMORY_PATHS}
        for line in self._git.entries("ls-tree", "-rlz", commit, "--", *tops) if commit else ():
            facts, path = os.fsdecode(line).split("\t", 1)
            mode, _, blob, size = facts.split()
            if is_memory(f"{path}/") or path in tops:
                blobs[path] = _Blob(mode, blob, int(size) if size.isdigit() else 0)
        return blobs


def merge(base: bytes, theirs: bytes, ours: bytes) -> bytes:
    """Drop the lines that either side removed, and keep those that either added."""
    old = _lines(base)
    their_kept, their_new = _compare(old, _lines(theirs))
    our_kept, our_new = _compare(old, _lines(ours))
    merged: list[str] = []
    for index in range(len(old) + 1):
        merged += _union(their_new.get(index, []), our_new.get(index, []))
        if index in their_kept and index in our_kept:
            merged.append(old[index])
    decoded = decode(theirs)
    newline = "\r\n" if "\r\n" in decoded.text else "\n"
    return decoded.encode("".join(line + newline for line in merged))


def _lines(data: bytes) -> list[str]:
    text = decode(data).text.replace("\r\n", "\n")
    return text.removesuffix("\n").split("\n") if text else []


def _compare(old: list[str], new: list[str]) -> tuple[set[int], dict[int, list[str]]]:
    """Return the old lines that stay, and the new ones keyed by the old line that follows them."""
    kept: set[int] = set()
    added = {}
    for kind, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if kind == "equal":
            kept.update(range(start, end))
        else:
            added[start] = new[new_start:new_end]
    return kept, added


def _union(first: list[str], second: list[str]) -> list[str]:
    if not (first and second):
        return first or second
    lines = []
    matcher = SequenceMatcher(lambda line: not line.strip(), first, second)
    for kind, start, end, other_start, other_end in matcher.get_opcodes():
        lines += first[start:end] + ([] if kind == "equal" else second[other_start:other_end])
    return lines
