"""Stages a maker's changes so that the commit checks out as the maker had it. Every call blocks."""

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from loopwright.adapters.git.attributes import ATTRIBUTES, Attributes, replaced_attributes
from loopwright.adapters.git.command import Git, readable
from loopwright.adapters.git.filters import Converter
from loopwright.adapters.git.staging import index_entries, stage_entries, stage_files
from loopwright.domain.workspace.credentials import ENDS_ENCRYPTION, UNENCRYPTED, FoundSecret, encrypts
from loopwright.domain.workspace.ignored import IgnoredFile

Screen = Callable[[list[bytes], dict[bytes, Attributes]], list[bytes]]
"""Returns the files that may go in, given the filters that they would pass through."""


@dataclass
class Admission:
    git: Git
    """This one is confined."""
    converter: Converter
    parent: str
    screen: Screen
    approved: bool
    """The owner lets files out of encryption."""
    renormalised: Collection[bytes] | None = None
    """If the maker has renormalised, its index has another blob than the parent for these files."""
    withheld: list[FoundSecret] = field(default_factory=list)
    held_back: list[IgnoredFile] = field(default_factory=list)
    """These .gitattributes stay as they were, since a file that could not go in is unreadable otherwise."""

    def stage(self, names: list[bytes]) -> list[bytes]:
        """Stage the changed files that need converting, and return the others that go in."""
        git, converter = self.git, self.converter
        untouched = converter.untouched(git, names)
        stage_entries(git, untouched)
        # The attributes go in first, since they say what becomes of the other files.
        if attributes := [n for n in names if _is_attributes(n) and n not in untouched]:
            converter.record.active = True
            stage_files(git, self.screen(attributes, {}))
        edited = {name for name in names if name not in untouched and name not in attributes}
        if not converter.record.active:
            return self.screen(sorted(edited), {})
        admitted, plan, again = self._choose(edited)
        filtered = {name: plan[name] for name in admitted if converter.runs(plan.get(name))}
        converter.stage(filtered)
        converter.stage_unfiltered(git, sorted(again.intersection(admitted) - filtered.keys()))
        return [name for name in admitted if name not in filtered and name not in again]

    def _choose(self, edited: set[bytes]) -> tuple[list[bytes], dict[bytes, Attributes], set[bytes]]:
        """Return what goes in, its filters, and the files to store afresh whatever git thinks of them."""
        converter, replaced = self.converter, replaced_attributes(self.git, self.parent)
        tracked = (
            index_entries(self.git).keys() if replaced or self.renormalised is not None else set[bytes]()
        )
        names = edited | tracked
        now, before = converter.plan(names), converter.filters_at(self.parent, names)
        moved = {n for n in names if before.get(n, "") != (now[n].filter if n in now else "")}
        again = converter.to_store_again(tracked - edited, moved, now, before, self.renormalised)
        bare = set[bytes]() if self.approved else self._unencrypted(edited | moved, now, before)
        self.withheld = [_secret(name, UNENCRYPTED) for name in sorted(bare)]
        admitted = self.screen(sorted((edited | again) - bare), now)
        unfiltered = moved & before.keys() & tracked
        stranded = {n for n in unfiltered if not os.path.lexists(self.git.folder / os.fsdecode(n))}  # Sparse.
        stranded |= unfiltered & ((edited | again) - set(admitted))
        if not (replaced and (bare or stranded)):
            return admitted, now, again
        # A file that stays out keeps its stored form, which only the parent's attributes can read.
        stage_entries(self.git, replaced)
        if bare:
            self.withheld[:0] = [_secret(name, ENDS_ENCRYPTION) for name in replaced]
        else:
            self.held_back = [
                IgnoredFile(path=readable(n), needed_by=readable(min(stranded))) for n in replaced
            ]
        plan = converter.plan(edited)
        unsafe = {n for n in moved & edited if n in now and encrypts(now[n].filter)}
        self.withheld += [_secret(n, UNENCRYPTED) for n in sorted(unsafe)]
        return self.screen(sorted(edited.intersection(admitted) - unsafe), plan), plan, set()

    def _unencrypted(
        self, names: set[bytes], now: dict[bytes, Attributes], before: dict[bytes, str]
    ) -> set[bytes]:
        """Return the files that would lose their encryption.

        The base's patterns cover a new file, even if an earlier commit has dropped them.
        """
        converter = self.converter
        had = converter.filters_at(converter.record.base, names - index_entries(self.git).keys())
        had |= {name: before[name] for name in names if encrypts(before.get(name, ""))}
        return {
            name
            for name, was in had.items()
            if encrypts(was)
            and not (converter.is_link(name) or _is_attributes(name))
            and not (name in now and (now[name].filter == was or encrypts(converter.runs(now[name]))))
        }


def _is_attributes(name: bytes) -> bool:
    return name.rpartition(b"/")[2] == ATTRIBUTES


def _secret(name: bytes, kind: str) -> FoundSecret:
    return FoundSecret(path=readable(name), kind=kind)
