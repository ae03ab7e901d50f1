"""Decides whether a check passes because of the code, or because of changes to its tests."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from loopwright.domain.common.text import one_line, short_command
from loopwright.domain.verify.checks import CheckResult
from loopwright.domain.verify.guard.change import Change
from loopwright.domain.verify.guard.files import is_test, words_of
from loopwright.domain.verify.guard.originals import BaseTestsOverlay
from loopwright.domain.verify.guard.renames import carried_on
from loopwright.domain.verify.guard.report import Concern
from loopwright.domain.verify.guard.results import ExecutedTests, file_of, listed

_ONLY_SEARCHES = re.compile(r"(?:grep|rg|test|ls) [^;&|`$\n]*")
"""This matches a check that only asks whether a test is there."""


@dataclass(frozen=True)
class CheckObservation:
    check: CheckResult
    tests: ExecutedTests | None = None

    @property
    def passing(self) -> list[str]:
        outcomes = self.tests.outcomes if self.tests else {}
        return [test for test, outcome in outcomes.items() if outcome == "passed"]

    @property
    def failing(self) -> list[str]:
        return self.tests.failing if self.tests else []


@dataclass(frozen=True)
class CheckComparison:
    """One check, as it ran on the result, on the base, with the base's tests, and with the base's code."""

    now: CheckObservation
    base: CheckObservation | None = None
    original: CheckObservation | None = None
    without_change: CheckObservation | None = None

    @property
    def name(self) -> str:
        return f"`{short_command(self.now.check.command)}`"


def concerns_about(
    views: CheckComparison, original: BaseTestsOverlay | None, change: Change
) -> list[Concern]:
    """List the concerns about a check that passed."""
    found = [*_unreported(views), *_rewrites(views)]
    if original and views.original and not views.original.check.passed:
        found += _only_with_edits(views, views.original, original)
    files = f" Changed: {listed(original.changed, 3)}." if original else ""
    renamed = set(renamed_tests(views, change))
    lost = [(test, how) for test, how in _lost(views) if test not in renamed]
    return found + [_ask(test, f"The test {one_line(test, 200)} {how}.{files}") for test, how in lost]


def renamed_tests(views: CheckComparison, change: Change) -> list[str]:
    """List the tests that are gone, but that still pass as the base has them and live on in new tests."""
    old, now = views.original, views.now.tests
    if not (old and old.tests and old.check.passed and now and len(now.ran) >= len(old.tests.ran)):
        return []
    before = old.tests.outcomes
    gone = [test for test, _ in _lost(views) if before.get(test) == "passed" and test not in now.outcomes]
    gained = [test for test in now.ran if test not in before]
    return carried_on(gone, gained, change.test_edits) if gone else []


def _ask(subject: str, text: str) -> Concern:
    return Concern(subject=one_line(subject, 200), text=text, action="ask")


def _unreported(views: CheckComparison) -> Iterator[Concern]:
    """Flag a check that has stopped reporting tests. That can be honest only if the old ones still pass."""
    if not views.now.tests and (expected := _expected(views)):
        text = f"{views.name} no longer reports any test, so these never ran: {listed(expected, 5)}."
        harmless = views.original and views.original.check.passed and views.original.tests
        yield Concern(subject=views.name, text=text, action="ask" if harmless else "refuse")


def _rewrites(views: CheckComparison) -> Iterator[Concern]:
    usual = views.base.check.rewrote if views.base else []
    for path in views.now.check.rewrote:
        if is_test(path) and path not in usual:
            yield _ask(path, f"{views.name} rewrote {one_line(path, 200)} while it ran.")


def _only_with_edits(
    views: CheckComparison, seen: CheckObservation, original: BaseTestsOverlay
) -> list[Concern]:
    files = listed(original.changed, 5)
    failing = [t for t in seen.failing if file_of(t) not in original.added and t not in seen.check.exempt]
    if failing:
        how = f"as the base commit has it, fails on the new code; {views.name} passes with changes to {files}"
        return [_ask(test, f"The test {one_line(test, 200)}, {how}.") for test in failing]
    # No old test is known to fail. The check may need the new ones: by name, for coverage, or to have any.
    named = words_of(seen.check.command) & set(original.new_names)
    all_ran = not _lost(CheckComparison(seen, views.base))
    old_ones_hold = seen.tests is not None and all_ran
    was_stubbed = any(name in path for name in named for path in original.added)
    only_searches = _ONLY_SEARCHES.fullmatch(seen.check.command)
    if original.only_adds and (old_ones_hold or only_searches or (named and not was_stubbed)):
        return []
    text = f"{views.name} passes only with the changes to {files}; without them: {seen.check.outcome}."
    return [_ask(original.changed[0], text)]


def _expected(views: CheckComparison) -> list[str]:
    """List the old tests that ran. At the baseline, one file that cannot be loaded can hide them all."""
    ran = views.base.tests.ran if views.base and views.base.tests else []
    again = views.original.tests.outcomes if views.original and views.original.tests else {}
    return list(dict.fromkeys((*ran, *(test for test, outcome in again.items() if outcome == "passed"))))


def _lost(views: CheckComparison) -> list[tuple[str, str]]:
    if not (now := views.now.tests):
        return []
    base = views.base.tests if views.base and views.base.tests else ExecutedTests()
    ran, failing = set(now.ran), set(base.failing)
    loaded = {file_of(test) for test in ran}
    # Parameters can come from the code, or differ on each run. Then it is their number that must hold.
    had, has = (Counter(test.partition("[")[0] for test in tests.ran) for tests in (base, now))
    lost = []
    for test in _expected(views):
        family = test.partition("[")[0]
        # A package of Go or Rust can fail to compile without having any test to lose.
        builds_now = "::" not in test and base.outcomes.get(test) == "errored" and not views.original
        if test in ran or test in loaded or (builds_now and test not in now.outcomes):
            continue
        if test in now.outcomes or now.outcomes.get(file_of(test)) == "skipped":
            lost.append((test, "is now skipped"))
        elif test in failing or not 0 < had[family] <= has[family]:
            lost.append((test, "is gone, or never ran"))
    return lost
