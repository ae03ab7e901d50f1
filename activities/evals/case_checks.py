"""Finds the cases whose checks cannot run, before any agent is paid for them."""

import asyncio

from loopwright.activities.runtime.effects import Effects, Recorder
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.reading import file_tree
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.host.differences import obstacles_of
from loopwright.adapters.sandbox.grants import secrets_of
from loopwright.adapters.test_reports.running import run_check
from loopwright.adapters.test_reports.wrapping import WrappedCheck
from loopwright.domain.common.base import Record
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import one_line
from loopwright.domain.runs.context import Run
from loopwright.domain.runs.spec import Spec
from loopwright.domain.verify.checks import CheckResult
from loopwright.domain.verify.guard.results import exempt
from loopwright.domain.workspace.environment import Workspace
from loopwright.features.evals.io.isolation import TrialIsolation
from loopwright.features.evals.logic import broken_checks
from loopwright.features.evals.logic.suites import EvalCase
from loopwright.features.evals.schema.workflow import mark_of

_MOST_AT_ONCE = 4


class _Finding(Record):
    fault: str = ""


class CaseChecks:
    def __init__(
        self, effects: Effects, mirrors: Mirrors, worktrees: Worktrees, isolation: TrialIsolation
    ) -> None:
        self._effects, self._mirrors = effects, mirrors
        self._worktrees, self._isolation = worktrees, isolation

    async def broken(self, run: Run, spec: Spec, cases: list[EvalCase]) -> dict[str, str]:
        """Run each case's checks once, as grading would if the agent did nothing. Return the faults by id."""
        if spec.options.run_anyway or spec.site.stranger_run:  # A fork's mirror lacks the cases' commits.
            return {}
        slots = asyncio.Semaphore(min(spec.options.agents_at_once, _MOST_AT_ONCE))

        async def examine(case: EvalCase) -> _Finding:
            workspace = run.workspace(f"case-{mark_of(case.id)}", "")

            async def job(_interrupted: bool) -> Recorder[_Finding]:
                found = _Finding(fault=await self._fault(spec, case, workspace))
                return lambda _: found

            async with slots:
                return await self._effects.once(workspace.key, workspace.key, _Finding, job, repeatable=True)

        checked = [case for case in cases if broken_checks.commands_of(case)]
        # Each must have ended, and removed its worktree, before a failure of another ends the run.
        findings = await asyncio.gather(*map(examine, checked), return_exceptions=True)
        faults = {}
        for case, found in zip(checked, findings, strict=True):
            if isinstance(found, BaseException):
                raise found
            if found.fault:
                faults[case.id] = found.fault
        return faults

    async def fault_in_grading(self, spec: Spec, case: EvalCase, failed: list[CheckResult]) -> str:
        suspects = [check for check in failed if broken_checks.fault_in_grading(case, check, ())]
        if spec.options.run_anyway or not suspects:
            return ""
        commit = case.commit or spec.base
        tracked = await self._mirrors.compare(
            spec.site.repo, commit, commit, lambda git, base, _: list(file_tree(git, base).entries)
        )
        paths = [*tracked, *case.files, *case.hidden_files, *case.hidden_paths]
        return next(
            filter(None, (broken_checks.fault_in_grading(case, each, paths) for each in suspects)), ""
        )

    async def _fault(self, spec: Spec, case: EvalCase, workspace: Workspace) -> str:
        start = await self._isolation.start_of(workspace.run, case)
        workspace.commit, _ = await self._isolation.to_grade(workspace.run, case, start, start)
        site, options = spec.site.at(workspace.commit).for_checks(), spec.options
        site.checks = list(dict.fromkeys([*site.checks, *broken_checks.commands_of(case)]))

        async def fault_of(command: str, step: str) -> str | None:
            """Return None if the step passes."""
            wrapped, timeout = WrappedCheck(step, options.test_report), options.check_timeout
            async with self._worktrees.progress.showing(workspace.run, step, until=wrapped.marker) as shown:
                ran = await run_check(
                    wrapped,
                    lambda script: self._worktrees.run(site, workspace, script, timeout, watch=shown),
                    secrets_of(site),
                )
            allowed = exempt(case.allow_failing or options.allow_failing, ran.tests)
            if (check := ran.result().judged_by_tests(ran.tests, allowed)).passed:
                return None
            obstacles = await obstacles_of(ran, site, workspace, self._worktrees, self._mirrors, allowed)
            return broken_checks.fault_before_work(case, command, check, obstacles)

        try:
            for command in broken_checks.commands_of(case):
                if fault := await fault_of(command, broken_checks.bare(command)):
                    return fault
                for step in broken_checks.later_steps(command) if fault is not None else ():
                    if fault := await fault_of(command, step):
                        return fault
            return ""
        except LoopwrightError as error:
            if type(error) is not LoopwrightError:  # An outage or a deadline says nothing of the case.
                raise
            return f"The case's checks cannot run: {one_line(str(error), 600)}"
        finally:
            await asyncio.shield(self._worktrees.remove(workspace))
