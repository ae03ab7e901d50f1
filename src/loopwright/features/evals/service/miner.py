"""One pass over a repository's merged runs and commits, which adds each case as soon as it is found."""

import asyncio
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
from loopwright.features.evals.io.mining.rewriting import replace_case
from loopwright.features.evals.io.runs import MergedRun, merged_runs, read_work
from loopwright.features.evals.io.suites import append_case, cases_to_add_to
from loopwright.features.evals.logic.cases_from_runs import case_to_rehearse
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
"""What came of running the tests of each commit or run, by its case's id."""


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
        self._written: dict[str, tuple[EvalCase, Candidate, Rehearsed]] = {}
        self.is_preview = False
        self.tested: Tested = {}
        for case in cases:
            self._take(case)

    async def add_merged_runs(self, limit: int | None, in_vain: dict[str, Reason]) -> None:
        """`in_vain` has the runs that need not be tried again, by key, and gains those that fail now."""
        store, site = self._session.store, self._spec.site
        if not await store.exists():
            return
        await refresh_fates(store, self._session.settings.home)
        for run in await store.read(merged_runs, site.origin):
            tags = [f"{FROM_RUN}{run_id}" for run_id in run.ids]
            is_case = any(tag in self._taken for tag in tags)
            if not (is_case or run.untrusted or run.key in in_vain or len(self.mined.added) == limit):
                try:
                    is_case = await self._try_run(run, tags)
                except PassedOver as passed:
                    self._say_why(passed)
                    if passed.reason not in _UNRUNNABLE:
                        in_vain[run.key] = passed.reason
            # The commits of any other run are tried like a person's.
            if is_case or run.untrusted or run.is_edited:
                reason: Reason = "already_a_case" if is_case else "corrected"
                self._taken |= dict.fromkeys((*tags, *run.commits), "untrusted" if run.untrusted else reason)

    async def leave_out_flaky_tests(self) -> None:
        """Rehearse again each new case that runs a test which proved flaky only after it was written."""
        mined = self.mined
        for case, candidate, rehearsed in self._written.values():
            if not self._rehearsals.is_outdated(rehearsed):
                continue
            self._session.progress(f"Trying {case.id} again, without the tests that proved flaky")
            del self.tested[case.id]
            try:
                new = (await self._rehearse(candidate, case.checks)).applied_to(case)
            except PassedOver as passed:
                self._say_why(passed)
                new, mined.cases = None, mined.cases - 1
                mined.added.remove(case.id)
                if case.fix_commit:
                    self._count(passed)
                else:
                    mined.from_runs -= 1
            async with locked(self._spec.site.repo):
                replace_case(mined.suite, case, new)

    async def _try_run(self, run: MergedRun, tags: list[str]) -> bool:
        """Add it if doing nothing fails and what was merged passes. Return False if it sets no such task."""
        store, inside = self._session.store, posixpath.join(self._spec.site.folder, "")
        try:
            work = await read_work(store, self._session.mirrors, run.key, await store.status(run.key))
            case = case_to_rehearse(work)
        except LoopwrightError:
            return False
        if not any(path.startswith(inside) for path in work.changes):
            return False
        if isinstance(self.tested.get(case.id), str):
            return False
        if case.id not in self.tested:
            self._session.progress(f"Trying the merged run {case.id}")
        merged = run.arrival if run.is_edited else work.status.commit
        if work.tests_were_corrected or not merged:
            raise PassedOver("corrected")
        if not (case.checks and (work.failed_at_base or case.hidden_files)):
            raise PassedOver("no_tests", "No check failed at its base either.")
        tests = [] if work.failed_at_base else work.as_edits(tests=True)
        candidate = Candidate(case.model_copy(update={"fix_commit": merged}), [], tests)
        rehearsed = await self._rehearse(candidate, case.checks)
        await self._add(case.model_copy(update={"tags": tags}), candidate, rehearsed)
        self.mined.from_runs += 1
        return True

    async def add_commits(self, wanted: int, in_vain: dict[str, Reason]) -> None:
        """`in_vain` has the commits that need not be tried again, and gains those that fail now."""
        if wanted <= 0:
            return
        mined, site = self.mined, self._spec.site
        history = History(site.repo, self._spec.base, site.folder)
        commits = await asyncio.to_thread(history.commits)
        self._session.progress(f"Looking for {plural(wanted, 'case')} in {plural(len(commits), 'commit')}")
        failures: list[PassedOver] = []
        self._taken, has_run = in_vain | self._taken, False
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
                self._say_why(passed)
                failures.append(passed)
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
        if isinstance(reason := self.tested.get(candidate.case.id), str):
            raise PassedOver(reason)
        return candidate

    async def _try(self, commit: Commit, candidate: Candidate) -> None:
        case, source, tests = candidate.case, candidate.source, candidate.tests
        if case.id not in self.tested:
            self._session.progress(f"Trying {commit.id[:12]} {one_line(subject_of(commit.message), 70)}")
        if not (self._writer or without_the_fix(case.goal, source, tests)):
            raise PassedOver("no_goal")
        rehearsed = await self._rehearse(candidate, [])
        words = await self._writer.write(candidate, rehearsed.symptoms) if self._writer else case.goal
        if not (words := without_the_fix(mask(words), source, tests)):
            raise PassedOver("no_goal")
        case.goal = with_interface(words, interface(source, tests))
        await self._add(case, candidate, rehearsed)

    async def _rehearse(self, candidate: Candidate, commands: list[str]) -> Rehearsed:
        case_id = candidate.case.id
        if not isinstance(rehearsed := self.tested.get(case_id), Rehearsed):
            try:
                rehearsed = self.tested[case_id] = await self._run_tests(candidate, commands)
            except PassedOver as passed:
                self.tested[case_id] = passed.reason
                raise
        return rehearsed

    async def _run_tests(self, candidate: Candidate, commands: list[str]) -> Rehearsed:
        try:
            commands = commands or await self._commands(candidate.case.fix_commit or "")
            return await self._rehearsals.rehearse(
                candidate, commands or await self._commands(self._spec.base)
            )
        except DiskFull:
            raise
        except LoopwrightError as error:  # Its dependencies cannot be installed, for example.
            raise PassedOver("cannot_run", str(error)) from None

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

    async def _add(self, case: EvalCase, candidate: Candidate, rehearsed: Rehearsed) -> None:
        mined, case = self.mined, rehearsed.applied_to(case)
        self._written[case.id] = case, candidate, rehearsed
        async with locked(self._spec.site.repo):
            if case.id not in {each.id for each in cases_to_add_to(mined.suite)} - self._ids_at_first:
                append_case(mined.suite, case)  # Otherwise another process has just added it.
            mined.added.append(case.id)
            mined.cases += 1
        self._take(case)
        added = f"  Added {case.id}, as case {mined.cases}"
        self._session.progress("  It can be a case" if self.is_preview else added)

    def _take(self, case: EvalCase) -> None:
        own = (case.fix_commit, *(tag for tag in case.tags if tag.startswith(FROM_RUN)))
        self._taken |= dict.fromkeys(filter(None, own), "already_a_case")
        self._taken |= dict.fromkeys((tag for tag in case.tags if tag.startswith(CHANGE)), "duplicate")

    def _say_why(self, passed: PassedOver) -> None:
        why = f"{REASONS[passed.reason]}. {one_line(passed.detail, 200)}"
        self._session.progress(f"  Passed over: {why}".rstrip())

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
