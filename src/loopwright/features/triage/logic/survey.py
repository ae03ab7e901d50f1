"""Clusters the failures from the first runs of the checks and from CI's report."""

from collections import ChainMap
from itertools import chain
from typing import Literal

from loopwright.domain.common.base import Record
from loopwright.domain.common.text import plural
from loopwright.domain.verify.guard.results import ExecutedTests
from loopwright.domain.verify.runners import RUNNERS
from loopwright.features.triage.logic.logs import MOST_FAILURES, CiReport
from loopwright.features.triage.logic.matching import KnownTests, groups_of
from loopwright.features.triage.logic.signs import Sign, find_sign, signature

QUICK_SECONDS = 30
WHOLE = ""
"""This stands for a test's id when the command failed outside any test."""

_UNLOADED = "Failed to import test module"

Result = Literal["passed", "failed", "absent"]


class ObservedRun(Record):
    succeeded: bool
    slow: bool = False
    timed_out: bool = False
    unrunnable: bool = False
    tests: ExecutedTests | None = None
    messages: dict[str, str] = {}
    """Each failing test's message."""

    def result(self, tests: list[str]) -> Result:
        if self.unrunnable:
            return "absent"
        if not tests:
            return "passed" if self.succeeded else "failed"
        if any(test in self.messages for test in tests):
            return "failed"
        if self.tests:
            ran = self.tests.ran
            within = (group for test in ran for group in groups_of(test))
            return "absent" if set(tests).isdisjoint(chain(ran, within)) else "passed"
        # With no report, only a failure is named. A test is not known to pass if the runner broke down.
        broke = WHOLE in self.messages or any(_UNLOADED in text for text in self.messages.values())
        return "absent" if broke else "passed"


class FailureCluster(Record):
    check: str | None
    tests: list[str]
    message: str
    results: list[Result] = []
    """The results in the runs of the whole check."""
    in_ci: bool = False

    @property
    def sign(self) -> Sign | None:
        return find_sign(self.message)


class Survey(Record):
    runs: dict[str, list[ObservedRun]]
    reported: CiReport | None = None

    def known(self, check: str) -> list[str]:
        seen = ([*(run.tests.outcomes if run.tests else ()), *run.messages] for run in self.runs[check])
        return list(dict.fromkeys(test for tests in seen for test in tests if test))

    def clusters(self) -> list[FailureCluster]:
        """Return the clusters, with those that CI reported first, and then the largest."""
        found: dict[tuple[object, ...], FailureCluster] = {}
        for single in self._singles():
            test = single.tests[0] if single.tests else WHOLE
            key = (single.check, bool(test), *sorted(set(single.results)), *signature(test, single.message))
            if (cluster := found.setdefault(key, single)) is not single:
                cluster.tests += single.tests
                cluster.in_ci |= single.in_ci
        return sorted(found.values(), key=lambda cluster: (not cluster.in_ci, -len(cluster.tests)))

    def left_out(self) -> list[str]:
        reports = [self.reported.messages] if self.reported else []
        reports += [run.messages for runs in self.runs.values() for run in runs]
        most = max(map(len, reports), default=0)
        over = f"Of {plural(most, 'failing test')}, only the first {MOST_FAILURES:,} were clustered."
        return [over] if most > MOST_FAILURES else []

    def _singles(self) -> list[FailureCluster]:
        failures: dict[tuple[str | None, str], str] = {}
        for name, runs in self.runs.items():
            for run in runs:
                for test, message in list(run.messages.items())[:MOST_FAILURES]:
                    failures.setdefault((name, test), message)
        in_ci = self._from_ci(list(failures.values()))
        singles = []
        for (check, test), message in (in_ci | failures).items():
            tests = [test] if test else []
            results = [run.result(tests) for run in self.runs[check]] if check else []
            reported = (check, test) in in_ci
            singles.append(
                FailureCluster(check=check, tests=tests, message=message, results=results, in_ci=reported)
            )
        return singles

    def _from_ci(self, here: list[str]) -> dict[tuple[str | None, str], str]:
        """Return CI's failures, keyed by the check and the test id that each has here."""
        if not self.reported:
            return {}
        if not self.reported.messages:
            # A job that failed outside its tests is taken for what fails here, unless it shows another cause.
            sign, causes = (
                find_sign(self.reported.tail),
                {each.cause for each in map(find_sign, here) if each},
            )
            stands = self.reported.tail and (sign.cause not in causes if sign else not here)
            return {(None, WHOLE): self.reported.tail} if stands else {}
        known = {
            check: KnownTests(self.known(check), dict(ChainMap(*(run.messages for run in runs))))
            for check, runs in self.runs.items()
        }
        unreported = next((check for check, runs in self.runs.items() if not runs[0].tests), None)
        found: dict[tuple[str | None, str], str] = {}
        for given, message in list(self.reported.messages.items())[:MOST_FAILURES]:
            places = [
                (check, test) for check, tests in known.items() for test in tests.meant_by(given, message)
            ]
            failing = [(check, test) for check, test in places if known[check].fails(test)]
            for place in failing or places[:1]:
                found.setdefault(place, message)
            if not places:
                found[unreported if self._prints_only else None, given] = message
        return found

    @property
    def _prints_only(self) -> bool:
        """Whether CI's runner writes no report, so that a test that passes here is not named."""
        silent = [runner.name for runner in RUNNERS if not runner.writes_report]
        return bool(self.reported and set(self.reported.runners).intersection(silent))
