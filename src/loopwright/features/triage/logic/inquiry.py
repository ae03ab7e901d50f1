"""One cluster's evidence, and what to run next to add to it."""

from typing import Any, Literal, NamedTuple

from loopwright.domain.common.base import Record
from loopwright.domain.common.text import plural
from loopwright.domain.verify.guard.results import listed
from loopwright.features.triage.logic.commands import only, without_fail_fast
from loopwright.features.triage.logic.survey import FailureCluster, ObservedRun, Result, Survey

MOST_CLUSTERS = 20
SEARCH_DEPTH = 64
MOST_PROBES = 14
_SLOW_RERUNS = 2

Purpose = Literal["alone", "together", "history", "rollback"]


class DiagnosticRun(NamedTuple):
    """Commands to run in a new worktree of a commit."""

    purpose: Purpose
    commit: str
    commands: list[str]


class DependencyChange(Record):
    """What happened to the dependencies across the commits under suspicion."""

    files: list[str] = []
    packages: list[str] = []
    rollback: str | None = None
    """The base commit, with those files as they were."""


class Investigation(Record):
    cluster: FailureCluster
    checks: list[str]
    green: list[str] = []
    """The checks that nothing failed in."""
    red: list[str]
    """Every test that was seen to fail, and every check that failed as a whole."""
    neighbours: list[str]
    """The failing tests of this check that are in other clusters."""
    narrow: str | None
    """A command that runs only this cluster's tests."""
    reruns: int
    line: list[str]
    """The base commit and its first parents, newest first."""
    vouched: bool = False
    """The user says that the last of `line` was good."""
    alone: list[Result] | None = None
    together: list[Result] | None = None
    history: dict[int, Result] = {}
    change: DependencyChange | None = None
    rolled_back: Result | None = None
    rollback_broke: list[str] = []

    @property
    def isolated(self) -> bool:
        """Whether the tests behave alone as they do in the whole check."""
        alone = set(self.alone or ())
        return "absent" not in alone and bool(alone.intersection(self.cluster.results))

    @property
    def results(self) -> list[Result]:
        """Return the results of the comparable runs at the base commit."""
        again = self.alone if self.isolated else self.together
        return [result for result in (*self.cluster.results, *(again or ())) if result != "absent"]

    @property
    def repro(self) -> str | None:
        return self.narrow if self.isolated else self.cluster.check

    @property
    def needs_bisect(self) -> bool:
        return set(self.results) == {"failed"} and not self.cluster.sign

    @property
    def bounds(self) -> tuple[int, int | None]:
        """Return the indexes in `line` of the oldest commit known to fail, and the newest known not to."""
        clear = min((n for n, result in self.history.items() if result != "failed"), default=None)
        return max((n for n in self.history if clear is None or n < clear), default=0), clear

    @property
    def last_good(self) -> str | None:
        _, clear = self.bounds
        return self.line[clear] if clear and self.history[clear] == "passed" else None

    @property
    def first_bad(self) -> str | None:
        bad, clear = self.bounds
        return self.line[bad] if clear == bad + 1 else None

    def suspects(self) -> tuple[str, str] | None:
        """Return the two commits whose dependencies to compare, once the search is over."""
        if self.change or not self.needs_bisect or self.next_trial():
            return None
        bad, clear = self.bounds
        if clear is None:  # Every commit may have run with today's packages.
            return self.line[-1], self.line[0]
        return self.line[clear], self.line[bad if self.last_good else 0]

    def next_trial(self) -> DiagnosticRun | None:
        base, check = self.line[0], self.cluster.check
        if not check:
            return None
        if self.narrow and self.alone is None:
            return DiagnosticRun("alone", base, [self.narrow])
        if not self.isolated and self.together is None:
            return DiagnosticRun("together", base, [without_fail_fast(check)])
        if self.needs_bisect and (index := self._next_index()):
            return DiagnosticRun("history", self.line[index], [without_fail_fast(self.repro or check)])
        if self.change and self.change.rollback and not self.rolled_back:
            return DiagnosticRun("rollback", self.change.rollback, list(map(without_fail_fast, self.checks)))
        return None

    def needs_rerun(self, trial: DiagnosticRun, runs: list[ObservedRun]) -> bool:
        """Rerun until two runs disagree. An earlier commit gets one run."""
        if trial.purpose not in ("alone", "together") or runs[-1].timed_out:
            return False
        seen = {run.result(self.cluster.tests) for run in runs}
        settled = "absent" in seen or {"passed", "failed"} <= (seen | set(self.cluster.results))
        # Tests that always behave differently alone are not flaky.
        unsure = trial.purpose == "alone" and "absent" not in seen and not seen & set(self.cluster.results)
        due = min(self.reruns, _SLOW_RERUNS) if runs[-1].slow or self.cluster.sign else self.reruns
        return len(runs) < due and (unsure or not settled)

    def record(self, trial: DiagnosticRun, runs: list[ObservedRun]) -> None:
        results = [run.result(self.cluster.tests) for run in runs]
        if trial.purpose == "alone":
            self.alone = results
        elif trial.purpose == "together":
            self.together = results
        elif trial.purpose == "history":
            self.history[self.line.index(trial.commit)] = results[0]
        else:
            self.rolled_back = results[self.checks.index(self.cluster.check or "")]
            by_check = zip(self.checks, runs, strict=True)
            failing = (test or check for check, run in by_check for test in run.messages)
            self.rollback_broke = [name for name in failing if name not in self.red]

    def _next_index(self) -> int | None:
        """Go back in doubling steps, then bisect."""
        bad, clear = self.bounds
        oldest = len(self.line) - 1
        if clear is None:
            index = oldest if self.vouched else min(max(2 * bad, 1), oldest)
        else:
            index = (bad + clear) // 2
        return index if index > bad and len(self.history) < MOST_PROBES else None


def inquiries(
    survey: Survey, line: list[str], vouched: bool, reruns: int
) -> tuple[list[Investigation], list[str]]:
    """Return an investigation for each cluster up to the limit, and notes on what was left out."""
    clusters, found = survey.clusters(), []
    shared: dict[str, Any] = {"checks": list(survey.runs), "line": line, "vouched": vouched, "reruns": reruns}
    shared["green"] = [check for check in survey.runs if all(each.check != check for each in clusters)]
    red = [name for cluster in clusters for name in cluster.tests or [cluster.check or ""]]
    for cluster in clusters[:MOST_CLUSTERS]:
        check = cluster.check
        others = (other for other in clusters if other is not cluster and other.check == check)
        neighbours = [test for other in others for test in other.tests]
        narrow = only(check, cluster.tests, survey.known(check)) if check else None
        found.append(Investigation(cluster=cluster, red=red, neighbours=neighbours, narrow=narrow, **shared))
    left_out = survey.left_out()
    if rest := clusters[MOST_CLUSTERS:]:
        tests = listed([name for cluster in rest for name in cluster.tests or [cluster.check or "the log"]])
        left_out.append(f"{plural(len(rest), 'cluster')} past the first {MOST_CLUSTERS}: {tests}.")
    return found, left_out
