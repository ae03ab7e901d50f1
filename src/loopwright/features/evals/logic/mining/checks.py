"""Choose a check that the real commit passes and doing nothing fails, although old tests rot and flake."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from loopwright.domain.common.text import short_command
from loopwright.domain.verify.checks import why_unrunnable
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
        return self.after.failing

    def judged(self, allowed: list[str]) -> "Pair":
        """Judge both as a trial's grader does, which exempts only the tests that failed at its base."""
        return Pair(self.judge(self.before, allowed), self.judge(self.after, allowed))

    def judge(self, seen: CheckObservation, allowed: list[str]) -> CheckObservation:
        check = seen.check.judged_by_tests(seen.tests, exempt(allowed, self.before.tests))
        return CheckObservation(check, seen.tests)

    def passes(self, allowed: list[str]) -> tuple[bool, bool]:
        """Tell whether doing nothing passes, and whether the commit does, if rotten tests are allowed too."""
        judged = self.judged([*allowed, *self.rotten])
        return judged.before.check.passed, judged.after.check.passed


def idle(seen: CheckObservation) -> str:
    """Say why neither the check nor any of its tests passes, or return "" if something does."""
    check = seen.check.judged_by_tests(seen.tests, set())
    if check.timed_out:
        return f"`{short_command(check.command)}` timed out. Raise `check_timeout`."
    if check.passed or seen.passing:
        return ""
    failed = f"`{short_command(check.command)}` fails ({check.outcome}).\n{ending(check.excerpt)}"
    return why_unrunnable(check, "") or failed


def narrower(pair: Pair, left_out: list[str], files: list[str], new: Collection[str]) -> Iterator[str]:
    """Yield commands that leave these tests out, the one that keeps most other tests first."""
    good = [test for test in pair.after.passing if test not in left_out]
    if rest := without(pair.command, left_out, good):
        yield rest
    known, passed_before = [*good, *left_out], set(pair.before.passing)
    # A runner selects a test together with its subtests.
    sound = [test for test in good if not any(each.startswith(f"{test}/") for each in left_out)]

    def rank(test: str) -> tuple[bool, ...]:
        return test not in new, file_of(test) not in files, test in passed_before

    chosen = sorted((test for test in sound if "/" not in test.partition("::")[2]), key=rank)
    if some := only(pair.command, chosen[:MOST_NAMED], known):
        yield some


def unloaded(seen: CheckObservation, test_files: list[str]) -> list[str]:
    """List the old test files that cannot be loaded. pytest then runs no test at all."""
    return [test for test in seen.failing if "::" not in test and test not in test_files]
