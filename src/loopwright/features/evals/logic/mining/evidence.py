"""Decide from repeated runs whether it is a commit's own tests that fail without it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from loopwright.domain.verify.guard.change import Edit
from loopwright.domain.verify.guard.renames import definitions
from loopwright.domain.verify.guard.results import file_of
from loopwright.domain.verify.guard.tampering import CheckObservation
from loopwright.features.evals.logic.mining.checks import Pair
from loopwright.features.evals.logic.mining.commits import Reason

_NAMES_A_FILE = re.compile(r"\.(?:py|[cm]?[jt]sx?|rs|rb|php)$")


@dataclass
class OldTests:
    """What the commits that were tried so far have shown."""

    flaky: set[str] = field(default_factory=set)
    rotten: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Evidence:
    """The runs of one command on one commit."""

    pairs: list[Pair]
    tests: list[Edit]
    """With none, as for a run that made old tests pass, any test that fails before counts."""
    old: OldTests
    allowed: list[str]
    parent: CheckObservation | None = None
    """The run with neither the commit's source nor its tests. It is made only if `needs_parent`."""
    had_tests: bool = True

    @property
    def first(self) -> Pair:
        return self.pairs[0]

    @cached_property
    def flaky(self) -> list[str]:
        found = set[str]()
        for runs in ([pair.before for pair in self.pairs], [pair.after for pair in self.pairs]):
            found |= _all(run.passing for run in runs) & _all(run.failing for run in runs)
        present = {*self.first.after.passing, *self.first.rotten}
        return sorted(found | (self.old.flaky & present))

    @cached_property
    def mended(self) -> list[str]:
        """List the tests, and the files that cannot load, that fail every time before and never after."""
        passed, left_out = set(self.first.after.passing), {*self.flaky, *self._failing_after}
        always = set.intersection(*(set(pair.before.failing) for pair in self.pairs))
        return sorted(test for test in always - left_out if test in passed or "::" not in test)

    @cached_property
    def red_already(self) -> list[str]:
        """List the old tests that the commit mends by the way. Its goal need not ask for that."""
        failed = self.parent.failing if self.parent else []
        # A file that could not load hid its tests, so they are not known to have passed.
        return [t for t in self.mended if (t in failed or file_of(t) in failed) and not self.is_written(t)]

    @cached_property
    def written(self) -> list[str]:
        """List the tests that the commit plainly adds or changes, and passes."""
        return list(filter(self.is_written, self.first.after.passing))

    @property
    def needs_parent(self) -> bool:
        """A test that reads as before may have a new helper, table or data, or may just have been red."""
        is_unclear = self._fails_as_a_whole or not all(map(self.is_written, self.mended))
        return bool(self.tests) and self.parent is None and is_unclear

    @property
    def is_doubtful(self) -> bool:
        """Tell whether an old test that fails at random would explain a failure, so that twice is too few."""
        failed = {*self.first.before.failing, *self.first.rotten} - self.old.rotten - set(self.flaky)
        return self._fails_as_a_whole or any("::" in t and not self.is_written(t) for t in failed)

    @property
    def is_steady(self) -> bool:
        """Tell whether only old tests that can be left out by name have changed their outcome."""
        if self.flaky:
            return not any(map(self.is_written, self.flaky))
        return len({pair.passes(self.allowed) for pair in self.pairs}) == 1

    @cached_property
    def objection(self) -> Reason | None:
        """Say why these runs do not show that the commit's own tests need it."""
        if not self.is_steady:
            return "flaky"
        own = set(self.mended) - set(self.red_already)
        own_fail = any(map(self.is_written, self.first.rotten))
        # A file that loads at last shows nothing, if the tests that were written in it still fail.
        if any("::" in test for test in own) or (own and (not own_fail or self.written)):
            return None
        if self._fails_as_a_whole:
            if not (self.parent and self.had_tests):
                return None
            parent = Pair(self.parent, self.parent)
            was_sound = parent.judge(self.parent, [*self.allowed, *self.first.rotten]).check.passed
            return None if was_sound else "already_failing"
        return "fails_after" if own_fail else "passes_before"

    def is_written(self, test: str) -> bool:
        """Tell whether the commit plainly adds or changes this test, or this file that cannot load."""
        file, name = file_of(test), re.sub(r"\[.*\]$", "", test.rpartition("::")[2])
        edits = [e for e in self.tests if f"/{e.path}".endswith(f"/{file}") or not _NAMES_A_FILE.search(file)]
        if "::" not in test:
            return any(f"/{edit.path}".endswith(f"/{file}") for edit in edits)
        for each in dict.fromkeys((name, name.partition("/")[0])):  # Go writes a subtest inside its test.
            before = [found for edit in edits for found in definitions(each, edit.before)]
            if after := [found for edit in edits for found in definitions(each, edit.after)]:
                # If two share the name, the one that ran may be the one that is unchanged.
                return not any(_lines(*new) == _lines(*old) for new in after for old in before)
        return False

    @property
    def _failing_after(self) -> set[str]:
        return _all(pair.rotten for pair in self.pairs)

    @property
    def _fails_as_a_whole(self) -> bool:
        """Tell whether the check fails without the commit, though it names no test that is to blame."""
        named = set(self.first.before.failing) - set(self.first.rotten)
        return not named and self.first.passes(self.allowed) == (False, True)


def _all(lists: Iterable[list[str]]) -> set[str]:
    return {test for tests in lists for test in tests}


def _lines(decorators: str, body: list[str]) -> list[str]:
    return [line.strip() for line in (*decorators.split("\n"), *body) if line.strip()]
