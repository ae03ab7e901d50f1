"""Choose a check that the real commit passes and doing nothing fails, although old tests may have rotted."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from loopwright.domain.common.text import one_line
from loopwright.domain.verify.checks import why_unrunnable
from loopwright.domain.verify.guard.files import words_of
from loopwright.domain.verify.guard.results import exempt, file_of
from loopwright.domain.verify.guard.tampering import CheckObservation
from loopwright.domain.verify.output import ending
from loopwright.features.triage.logic.commands import MOST_NAMED, only, without


@dataclass(frozen=True)
class Pair:
    """One command's runs with the new tests, without the commit's source and with it."""

    before: CheckObservation
    after: CheckObservation

    @property
    def command(self) -> str:
        return self.after.check.command

    @property
    def rotten(self) -> list[str]:
        """List the tests that fail even with the commit."""
        return self.after.tests.failing if self.after.tests else []

    @property
    def mended(self) -> list[str]:
        """List the tests that pass only with the commit. One that cannot load may hide many others."""
        before = self.before.tests.outcomes if self.before.tests else {}
        return [test for test in passing(self.after) if before.get(test) not in ("passed", "skipped")]

    def fails_among(self, new_lines: str) -> bool:
        """Tell whether a test that these lines add fails even with the commit."""
        return not words_of(new_lines).isdisjoint(map(_name, self.rotten))

    def judged(self, allowed: list[str]) -> "Pair":
        """Judge both as a trial's grader does, which exempts only the tests that failed at its base."""
        return Pair(self.judge(self.before, allowed), self.judge(self.after, allowed))

    def judge(self, seen: CheckObservation, allowed: list[str]) -> CheckObservation:
        check = seen.check.judged_by_tests(seen.tests, exempt(allowed, self.before.tests))
        return CheckObservation(check, seen.tests)

    def decides(self, allowed: list[str]) -> bool:
        judged = self.judged([*allowed, *self.rotten])
        return judged.after.check.passed and not judged.before.check.passed

    def agrees_with(self, other: "Pair", allowed: list[str]) -> bool:
        """Tell whether another pair of runs ends the same way, with this one's exemptions."""
        mine, theirs = (pair.judged([*allowed, *self.rotten]) for pair in (self, other))
        return theirs.after.check.passed and mine.before.check.passed == theirs.before.check.passed


def passing(seen: CheckObservation) -> list[str]:
    return (
        [test for test, outcome in seen.tests.outcomes.items() if outcome == "passed"] if seen.tests else []
    )


def idle(seen: CheckObservation) -> str:
    """Say why neither the check nor any of its tests passes, or return "" if something does."""
    check = seen.check.judged_by_tests(seen.tests, set())
    if check.timed_out:
        return f"`{one_line(check.command)}` timed out. Raise `check_timeout`."
    if check.passed or passing(seen):
        return ""
    failed = f"`{one_line(check.command)}` fails ({check.outcome}).\n{ending(check.excerpt)}"
    return why_unrunnable(check, "") or failed


def narrower(pair: Pair, test_files: list[str], new_lines: str) -> Iterator[str]:
    """Yield commands that leave the rotten tests out, the one that keeps most other tests first."""
    good, rotten = passing(pair.after), pair.rotten
    if rest := without(pair.command, rotten, good):
        yield rest
    known, words = [*good, *rotten], words_of(new_lines)
    # A runner selects a test together with its subtests.
    sound = [test for test in good if not any(each.startswith(f"{test}/") for each in rotten)]
    mended = set(pair.mended)

    def rank(test: str) -> tuple[bool, ...]:
        return _name(test) not in words, file_of(test) not in test_files, test not in mended

    chosen = sorted((test for test in sound if "/" not in test.partition("::")[2]), key=rank)
    if some := only(pair.command, chosen[:MOST_NAMED], known):
        yield some


def unloaded(seen: CheckObservation, test_files: list[str]) -> list[str]:
    """List the old test files that cannot be loaded. pytest then runs no test at all."""
    failing = seen.tests.failing if seen.tests else []
    return [test for test in failing if "::" not in test and test not in test_files]


def _name(test: str) -> str:
    return re.split(r"[\[/]", test.rpartition("::")[2])[0]
