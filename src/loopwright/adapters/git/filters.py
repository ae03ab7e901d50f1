"""Converts a worktree's files to and from their stored form, as attributes say. Every call blocks.

The git that handles a maker's files is confined, and has no filters. Filtered files take a second step here,
in which the base commit decides what may run, whatever the maker has done to .gitattributes.
"""

import contextlib
import hashlib
import os
import re
import stat
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from pydantic import ConfigDict

from loopwright.adapters.git.attributes import (
    Attributes,
    attribute_lines,
    attributes_of,
    filters_of,
    index_of,
)
from loopwright.adapters.git.command import Git, readable
from loopwright.adapters.git.drivers import LFS, Drivers
from loopwright.adapters.git.encrypted import note_values
from loopwright.adapters.git.rules import Rules
from loopwright.adapters.git.secrets import holds_a_secret
from loopwright.adapters.git.staging import Entry, index_entries, stage_entries
from loopwright.domain.common.base import Record
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.workspace.credentials import FoundSecret, encrypts

_NAMES_PER_CALL = 200


class Filtered(Record):
    """A file whose content, with the id `plain`, a filter turns into the blob `stored`."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    name: bytes
    filter: str
    stored: str
    plain: str


class Conversions(Record):
    """What a worktree remembers of how its files were written."""

    checkout: Path
    base: str
    start: str = ""
    """The files were first written by this commit's attributes."""
    path: list[str] = []
    for_a_stranger: bool = False
    as_written: Path
    """This folder names the blobs that a maker gave in their stored form. They are never smudged, or a maker
    could have any old ciphertext decrypted, or any LFS object fetched."""
    active: bool = False
    """Some attribute or setting may convert a file."""
    allowed: list[str] = [LFS]
    """These filters may run: LFS, and those that the base or the owner's own attributes name."""
    filtered: list[Filtered] = []


class Converter:
    def __init__(self, git: Git, folder: Path, record: Conversions) -> None:
        """`git` has the worktree and its index, and is not confined. `folder` holds the worktree."""
        self._git, self._folder, self.record = git, folder, record

    def check_out(self, rules: Rules, mirror: Git, commit: str) -> None:
        """Smudge the files of a new worktree, in which no command has run yet."""
        record, own = self.record, rules.global_attributes + rules.local_attributes
        record.start, at_the_base = commit, own + attribute_lines(mirror, record.base)
        lines = at_the_base + (attribute_lines(mirror, commit) if commit != record.base else b"")
        record.active = bool(lines) or "core.autocrlf" in rules.config
        if not record.for_a_stranger:
            record.allowed += map(readable, re.findall(rb"^[^#].*\sfilter=(\S+)", at_the_base, re.MULTILINE))
        if b"filter=" not in lines or not self._drivers.names:
            return
        entries = index_entries(self._git)
        chosen = {
            name: used
            for name, used in filters_of(self._git, entries).items()
            if used in self._drivers.names and self._may_smudge(name, entries[name])
        }
        for name in chosen:
            self._path(name).unlink()
        self._drivers.run(self._git, "checkout-index", "--index", "-z", "--stdin", stdin=b"\0".join(chosen))
        for name, used in chosen.items():
            self._remember(name, used, entries[name].blob)

    def smudge_again(self) -> None:
        """Smudge the files that a reset has put back in their stored form."""
        entries = index_entries(self._git) if self.record.filtered else {}
        newest = {each.name: each for each in self.record.filtered}
        filtered = (each for name, each in newest.items() if name in entries)
        again = {each.name: each for each in filtered if self._id(self._path(each.name)) != each.plain}
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            if again:  # In an empty folder, only the commit's own attributes count.
                git = replace(self._git.using(GIT_WORK_TREE=folder), folder=Path(folder))
                self._drivers.run(git, "checkout-index", "-z", "--stdin", stdin=b"\0".join(again))
            for name, each in again.items():
                if _is_file(self._path(name)):
                    Path(folder, os.fsdecode(name)).replace(self._path(name))
                    self._remember(name, each.filter, each.stored)

    def changed(self, confined: Git) -> list[bytes]:
        """List the files of the index that were edited or deleted."""
        names = confined.entries("diff", "--name-only", "-z", "--ignore-submodules=all")
        if same := self.untouched(confined, names):
            entries = index_entries(self._git)
            return [name for name in names if same.get(name) != entries[name]]
        return names

    def untouched(self, confined: Git, names: Collection[bytes]) -> dict[bytes, Entry]:
        """Find the files that hold what a checkout writes. Each gets its entry, with its present mode.

        Git may call these changed: a filter need not give the same twice, and a commit may hold line endings
        that its attributes would normalise.
        """
        entries = index_entries(self._git) if self.record.active and names else {}
        files = [name for name in names if name in entries and _is_file(self._path(name))]
        held = {name: self._id(self._path(name)) for name in files if entries[name].mode.startswith("10")}
        known = {(each.stored, each.plain) for each in self.record.filtered}
        same = {
            n for n, plain in held.items() if plain == entries[n].blob or (entries[n].blob, plain) in known
        }
        if rest := held.keys() - same:
            same |= self._as_checked_out(confined, rest)
        if (rest := held.keys() - same) and self.record.start:  # The attributes may have changed since.
            with index_of(confined, self.record.start, self._folder) as git:
                first = index_entries(git)
                kept = {name for name in rest if name in first and first[name].blob == entries[name].blob}
                same |= self._as_checked_out(git, kept)
        return {name: Entry(self._mode(name), entries[name].blob) for name in same}

    def plan(self, names: Iterable[bytes]) -> dict[bytes, Attributes]:
        """Say which filter applies to each file that has one. The index must hold the new .gitattributes."""
        return {
            name: each for name, each in attributes_of(self._git, names).items() if not self.is_link(name)
        }

    def filters_at(self, commit: str, names: Collection[bytes]) -> dict[bytes, str]:
        if not names:
            return {}
        with index_of(self._git, commit, self._folder) as git:
            return filters_of(git, names)

    def to_store_again(
        self,
        untouched: set[bytes],
        moved: set[bytes],
        now: dict[bytes, Attributes],
        before: dict[bytes, str],
        renormalised: Collection[bytes] | None,
    ) -> set[bytes]:
        """Choose the files whose blobs will not do. Those in `moved` have another filter than `before`.

        The base's blob stays, unless it is renormalised, is to be encrypted, or would check out otherwise.
        """
        if renormalised is None and not untouched & moved:
            return set()
        with index_of(self._git, self.record.base, self._folder) as git:
            entries, base, first = index_entries(self._git), index_entries(git), filters_of(git, now)
        again = {name for name in untouched.intersection(renormalised or ()) if name not in now}
        if renormalised is not None:  # Commands have no real filter, so their index does not show these.
            again |= {n for n in untouched & now.keys() if self.runs(now[n]) not in ("", first.get(n))}
        for name in untouched & moved - again:
            blob, used = entries[name].blob, self.runs(now.get(name))
            is_the_makers = name not in base or base[name].blob != blob
            was_smudged = name in before and self._id(self._path(name)) != blob
            if is_the_makers or was_smudged or encrypts(used) or (used and self._garbles(name, now[name])):
                again.add(name)
            elif name in now:
                self._mark_as_written(blob)
        return {name for name in again if _is_file(self._path(name))}

    def is_link(self, name: bytes) -> bool:
        """Git filters no link and no submodule. A file outside a sparse checkout is neither."""
        return os.path.lexists(self._path(name)) and not _is_file(self._path(name))

    def runs(self, attributes: Attributes | None) -> str:
        """Name the filter that will run for these attributes, or return "" for none."""
        name = attributes.filter if attributes else ""
        return name if name in self.record.allowed and name in self._drivers.names else ""

    def exposed(
        self, names: Iterable[bytes], plan: dict[bytes, Attributes], found: dict[bytes, list[FoundSecret]]
    ) -> dict[bytes, list[FoundSecret]]:
        """Correct the secrets `found` in plain files to those that the commit would show."""
        decrypted = {each.plain for each in self.record.filtered if encrypts(each.filter)} - {self._empty}
        exposed = {}
        for name in names:
            wanted, used = plan[name].filter if name in plan else "", self.runs(plan.get(name))
            if encrypts(wanted) and not used:
                self._note(name)
                kind = f"a file for {wanted} to encrypt, which is not unlocked here"
                exposed[name] = [FoundSecret(path=readable(name), kind=kind)]
            elif name in found and (used in ("", LFS) or self._shows_a_secret(name, plan[name])):
                exposed[name] = found[name]
            elif decrypted and not encrypts(used) and self._id(self._path(name)) in decrypted:
                exposed[name] = [FoundSecret(path=readable(name), kind="a copy of an encrypted file")]
        return exposed

    def stage(self, plan: dict[bytes, Attributes]) -> None:
        """Clean these files, and put them in the index."""
        groups, entries = defaultdict(list), {}
        for name, attributes in plan.items():
            groups[attributes].append(name)
        for attributes, names in groups.items():
            with self._forcing(attributes) as git:
                for some, paths in _batches(names):
                    stored = self._drivers.run(git, "hash-object", "-w", *paths).split()
                    for name, blob, raw in zip(some, stored, git("hash-object", *paths).split(), strict=True):
                        entries[name] = Entry(self._mode(name), blob)
                        self._remember(name, attributes.filter, blob)
                        if blob == raw:
                            self._mark_as_written(blob)
                        elif attributes.filter != LFS and not encrypts(attributes.filter):
                            # Whatever its name, a filter may be there to keep values out of commits.
                            self._note(name, readable(self._git.raw("cat-file", "blob", blob)))
        stage_entries(self._git, entries)

    def stage_unfiltered(self, confined: Git, names: list[bytes]) -> None:
        """Store these files afresh. `update-index` would trust their dates, and keep their line endings."""
        for some, paths in _batches(names):
            blobs = zip(some, confined("hash-object", "-w", *paths).split(), strict=True)
            stage_entries(self._git, {name: Entry(self._mode(name), blob) for name, blob in blobs})

    @cached_property
    def _drivers(self) -> Drivers:
        return Drivers(Rules.of(self.record.checkout), self.record.allowed, self.record.path)

    @cached_property
    def _shown_already(self) -> set[str]:
        """These blobs are the base's or, for a stranger, who may have written the base, published ones."""
        git, commits = self._git, [self.record.base]
        if self.record.for_a_stranger:
            git = Git.as_user(self.record.checkout)
            commits = [f"refs/remotes/origin/{name}" for name in ("HEAD", "main", "master")]
        listings = (git.attempt("ls-tree", "-r", "--format=%(objectname)", each) for each in commits)
        return set(next(filter(None, listings), "").split())

    @property
    def _empty(self) -> str:
        return self._hash(0).hexdigest()

    def _may_smudge(self, name: bytes, entry: Entry) -> bool:
        owners, ours = self.record.checkout / os.fsdecode(name), self._path(name)
        if not _is_file(ours):  # It is a link, or outside a sparse checkout.
            return False
        if (
            _is_file(owners)
            and owners.stat().st_size == ours.stat().st_size
            and self._id(owners) == entry.blob
        ):
            return False  # The owner has it as stored too, as after a clone that skipped LFS.
        is_suspect = self.record.for_a_stranger or (self.record.as_written / entry.blob).exists()
        return not is_suspect or entry.blob in self._shown_already

    def _shows_a_secret(self, name: bytes, attributes: Attributes) -> bool:
        with self._forcing(attributes) as git:
            apart = git.using(GIT_OBJECT_DIRECTORY=Path(git.environment["GIT_DIR"], "objects"))
            blob = self._drivers.run(apart, "hash-object", "-w", "--", os.fsdecode(name))
            with apart.stream("cat-file", "blob", blob) as stored:
                return blob == self._id(self._path(name)) or holds_a_secret(name, stored)

    def _as_checked_out(self, git: Git, names: Collection[bytes], filtering: bool = False) -> set[bytes]:
        """Return the files that hold what the index gives. In an empty folder, only its attributes count."""
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            git = replace(git.using(GIT_WORK_TREE=folder), folder=Path(folder))
            run = partial(self._drivers.run, git) if filtering else git
            run("checkout-index", "--ignore-skip-worktree-bits", "-z", "--stdin", stdin=b"\0".join(names))
            return {n for n in names if self._id(Path(folder, os.fsdecode(n))) == self._id(self._path(n))}

    def _garbles(self, name: bytes, attributes: Attributes) -> bool:
        """Tell whether the filter's smudge would spoil a blob that it has not cleaned. LFS passes one on."""
        if attributes.filter == LFS:
            return False
        with self._forcing(attributes) as git, contextlib.suppress(LoopwrightError):
            return not self._as_checked_out(git, [name], filtering=True)
        return True

    @contextlib.contextmanager
    def _forcing(self, attributes: Attributes) -> Iterator[Git]:
        """Give a git for which every file has these attributes, whatever the worktree says."""
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            rules = replace(self._drivers.rules, local_attributes=f"* {attributes.line}\n".encode())
            rules.write(Path(folder), self.record.base, Path(folder))
            yield self._git.using(GIT_DIR=folder)

    def _remember(self, name: bytes, used: str, stored: str) -> None:
        plain = self._id(self._path(name))
        self.record.filtered.append(Filtered(name=name, filter=used, stored=stored, plain=plain))
        if encrypts(used):
            self._note(name)

    def _note(self, name: bytes, shown: str = "") -> None:
        if _is_file(self._path(name)) and not self.record.for_a_stranger:
            mirror = self.record.as_written.parent
            note_values(mirror, self._path(name), self.record.checkout, os.fsdecode(name), shown)

    def _mark_as_written(self, blob: str) -> None:
        self.record.as_written.mkdir(exist_ok=True)
        (self.record.as_written / blob).touch()

    def _path(self, name: bytes) -> Path:
        return self._git.folder / os.fsdecode(name)

    def _mode(self, name: bytes) -> str:
        return "100755" if self._path(name).lstat().st_mode & stat.S_IXUSR else "100644"

    def _hash(self, size: int) -> "hashlib._Hash":
        return hashlib.new("sha1" if len(self.record.base) == 40 else "sha256", b"blob %d\0" % size)

    def _id(self, path: Path) -> str:
        """Return the id that the file would have as a blob, unconverted, or "" if it cannot be read."""
        if not (_is_file(path) and os.access(path, os.R_OK)):
            return ""
        with path.open("rb") as file:
            return hashlib.file_digest(file, lambda: self._hash(path.stat().st_size)).hexdigest()


def _batches(names: list[bytes]) -> Iterator[tuple[list[bytes], tuple[str, ...]]]:
    """Yield as many names as a command line holds, with the arguments for them."""
    for start in range(0, len(names), _NAMES_PER_CALL):
        some = names[start : start + _NAMES_PER_CALL]
        yield some, ("--", *map(os.fsdecode, some))


def _is_file(path: Path) -> bool:
    """Tell whether this is a regular file, with no link on the way to it."""
    return os.path.realpath(path) == str(path) and os.path.isfile(path)  # noqa: PTH113 - Path's may raise
