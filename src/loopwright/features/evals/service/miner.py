"""One pass over a repository's merged runs and commits, which adds each case as soon as it is found."""

import asyncio
import contextlib
import posixpath
from dataclasses import dataclass, field
from pathlib import Path

from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.host.checks import choose_checks
from loopwright.adapters.host.fates import refresh_fates
from loopwright.adapters.sandbox.backends import sandboxes
from loopwright.client.session import Session
from loopwright.domain.commits.messages import subject_of
from loopwright.domain.commits.series import Commit
from loopwright.domain.common.errors import DiskFull, LoopwrightError
from loopwright.domain.common.secrets import mask
from loopwright.domain.common.text import one_line, plural
from loopwright.domain.runs.spec import Spec
from loopwright.features.evals.io.mining.history import CHANGE, Candidate, History
from loopwright.features.evals.io.mining.rehearsal import Rehearsals, Rehearsed
from loopwright.features.evals.io.runs import merged_runs, read_work
from loopwright.features.evals.io.suites import append_case, cases_to_add_to
from loopwright.features.evals.logic.cases_from_runs import case_from
from loopwright.features.evals.logic.copies import FROM_RUN
from loopwright.features.evals.logic.mining.commits import REASONS, PassedOver, Reason
from loopwright.features.evals.logic.mining.goals import interface, with_interface, without_the_fix
from loopwright.features.evals.logic.suites import EvalCase
from loopwright.features.evals.service.goal_writer import GoalWriter, NoMoreGoals
from loopwright.features.memory.io.folders import locked
from loopwright.settings import load_settings

_UNRUNNABLE = ("cannot_run", "too_slow")
_MOST_UNRUNNABLE, _MOST_TRIES_FOR_A_CASE = 10, 50
"""Mining stops after this many commits in a row whose tests cannot run, or that are tried in vain."""

Tested = dict[str, Rehearsed | Reason]
"""What came of running each commit's tests, by its id."""


@dataclass
class Mined:
    suite: Path
    """The file exists unless `cases` is 0."""
    cases: int = 0
    """How many the suite holds now."""
    added: list[str] = field(default_factory=list)
    from_runs: int = 0
    examined: int = 0
    passed_over: dict[Reason, int] = field(default_factory=dict)
    cost_usd: float = 0
    stopped: str = ""
    """Why it ended before the history or the limit did."""


class Miner:
    def __init__(
        self, session: Session, spec: Spec, path: Path, checks: list[str], writer: GoalWriter | None
    ) -> None:
        self._session, self._spec, self._checks, self._writer = session, spec, checks, writer
        site, home = spec.site, session.settings.home
        self._settings = load_settings(Path(site.repo), site.url, home=home)
        available = sandboxes(self._settings, session.stack.ports)
        worktrees = Worktrees(home, session.mirrors, available, say=session.progress)
        self._rehearsals = Rehearsals(spec, session.mirrors, worktrees)
        cases = cases_to_add_to(path)
        self.mined, self._ids_at_first = Mined(path, len(cases)), {case.id for case in cases}
        self._taken: dict[str, Reason] = {}
        """Commits' ids and cases' tags, each with the reason to pass over a commit that has it."""
        self._fixes = {case.fix_commit for case in cases}
        self.is_preview = False
        self.tested: Tested = {}
        for case in cases:
            self._take(case)

    async def add_merged_runs(self, limit: int | None) -> None:
        store, site = self._session.store, self._spec.site
        if not await store.exists():
            return
        await refresh_fates(store, self._session.settings.home)
        for run in await store.read(merged_runs, site.origin):
            tags = [f"{FROM_RUN}{run_id}" for run_id in run.ids]
            is_case = any(tag in self._taken for tag in tags) or bool(run.commits & self._fixes)
            if not (is_case or run.untrusted or len(self.mined.added) == limit):
                with contextlib.suppress(LoopwrightError):  # If `eval add` refuses it, its commit is tried.
                    work = await read_work(store, self._session.mirrors, run.key, await store.status(run.key))
                    if any(path.startswith(posixpath.join(site.folder, "")) for path in work.changes):
                        case, _ = case_from(work, None, None)
                        await self._add(case.model_copy(update={"tags": tags}), f"the merged run {case.id}")
                        self.mined.from_runs, is_case = self.mined.from_runs + 1, True
            if is_case or run.untrusted:
                reason: Reason = "untrusted" if run.untrusted else "already_a_case"
                self._taken |= dict.fromkeys((*tags, *run.commits), reason)

    async def add_commits(self, wanted: int, in_vain: dict[str, Reason]) -> None:
        """`in_vain` has the commits that need not be tried again, and gains those that fail now."""
        if wanted <= 0:
            return
        mined, site = self.mined, self._spec.site
        history = History(site.repo, self._spec.base, site.folder)
        commits = await asyncio.to_thread(history.commits)
        self._session.progress(f"Looking for {plural(wanted, 'case')} in {plural(len(commits), 'commit')}")
        failures: list[PassedOver] = []
        failed: dict[str, Reason] = {id: why for id, why in self.tested.items() if isinstance(why, str)}
        self._taken, has_run = in_vain | failed | self._taken, False
        for commit in commits:
            mined.examined += 1
            try:
                candidate = await self._candidate(history, commit)
            except PassedOver as passed:
                self._count(passed)
                continue
            try:
                await self._try(commit, candidate)
                wanted, failures, has_run = wanted - 1, [], True
            except PassedOver as passed:
                self._count(passed)
                why = f"{REASONS[passed.reason]}. {one_line(passed.detail, 200)}"
                self._session.progress(f"  Passed over: {why}".rstrip())
                failures.append(passed)
                if passed.reason != "no_goal":
                    self.tested[commit.id] = passed.reason
                if passed.reason not in (*_UNRUNNABLE, "no_goal"):
                    in_vain[commit.id] = passed.reason
                elif not has_run and passed.reason in _UNRUNNABLE:
                    mined.stopped = await self._why_none_run()
                has_run |= passed.reason != "no_goal"
                mined.stopped = mined.stopped or _why_give_up(failures)
            except NoMoreGoals as error:
                mined.examined, mined.stopped = mined.examined - 1, str(error)
            if mined.stopped or not wanted:
                return

    async def _candidate(self, history: History, commit: Commit) -> Candidate:
        try:
            candidate = await asyncio.to_thread(history.candidate, commit)
        except ValueError:  # A suite cannot name one of its paths.
            raise PassedOver("cannot_run") from None
        for mark in (commit.id, *candidate.case.tags):
            if mark in self._taken:
                raise PassedOver(self._taken[mark])
        return candidate

    async def _try(self, commit: Commit, candidate: Candidate) -> None:
        case, source, tests = candidate.case, candidate.source, candidate.tests
        if not isinstance(rehearsed := self.tested.get(commit.id), Rehearsed):
            self._session.progress(f"Trying {commit.id[:12]} {one_line(subject_of(commit.message), 70)}")
        if not (self._writer or without_the_fix(case.goal, source, tests)):
            raise PassedOver("no_goal")
        try:
            if not isinstance(rehearsed, Rehearsed):
                commands = await self._commands(commit.id) or await self._commands(self._spec.base)
                rehearsed = self.tested[commit.id] = await self._rehearsals.rehearse(candidate, commands)
        except DiskFull:
            raise
        except LoopwrightError as error:  # Its dependencies cannot be installed, for example.
            raise PassedOver("cannot_run", str(error)) from None
        words = await self._writer.write(candidate, rehearsed.symptoms) if self._writer else case.goal
        if not (words := without_the_fix(mask(words), source, tests)):
            raise PassedOver("no_goal")
        case.goal = with_interface(words, interface(source, tests))
        case.checks, case.allow_failing = rehearsed.checks, rehearsed.allow_failing
        await self._add(case, case.id)

    async def _commands(self, commit: str) -> list[str]:
        site = self._spec.site
        asked = (self._checks, self._settings, Path(site.repo), site.folder, commit)
        return (await asyncio.to_thread(choose_checks, *asked)).commands

    async def _why_none_run(self) -> str:
        """Say why mining is hopeless, if it is. Raise that if there is no case to go on with."""
        problem = "The project has no evident test command."
        if commands := await self._commands(self._spec.base):
            try:
                problem = await self._rehearsals.why_none_run(commands)
            except LoopwrightError as error:
                problem = str(error)
        if not problem:
            return ""
        advice = "`loopwright doctor --compare` looks for the cause, and --check names another command."
        problem = f"No commit can be tried, since no test passes even at HEAD. {problem}\n{advice}"
        if not self.mined.cases:
            raise LoopwrightError(problem)
        return problem

    async def _add(self, case: EvalCase, name: str) -> None:
        mined = self.mined
        async with locked(self._spec.site.repo):
            if case.id not in {each.id for each in cases_to_add_to(mined.suite)} - self._ids_at_first:
                append_case(mined.suite, case)  # Otherwise another process has just added it.
            mined.added.append(case.id)
            mined.cases += 1
        self._take(case)
        if not self.is_preview:
            self._session.progress(f"  Added {name}, as case {mined.cases}")
        elif case.fix_commit:
            self._session.progress("  It can be a case")

    def _take(self, case: EvalCase) -> None:
        own = (case.fix_commit, *(tag for tag in case.tags if tag.startswith(FROM_RUN)))
        self._taken |= dict.fromkeys(filter(None, own), "already_a_case")
        self._taken |= dict.fromkeys((tag for tag in case.tags if tag.startswith(CHANGE)), "duplicate")

    def _count(self, passed: PassedOver) -> None:
        self.mined.passed_over[passed.reason] = self.mined.passed_over.get(passed.reason, 0) + 1


def _why_give_up(failures: list[PassedOver]) -> str:
    last = failures[-_MOST_UNRUNNABLE:]
    if sum(each.reason in _UNRUNNABLE for each in last) == _MOST_UNRUNNABLE:
        stopped = f"The tests of {len(last)} commits in a row cannot run here, so older ones were not tried."
        return f"{stopped} {last[0].detail}".rstrip()
    if len(failures) == _MOST_TRIES_FOR_A_CASE:
        return f"{len(failures)} commits in a row were tried in vain, so older ones were not."
    return ""
