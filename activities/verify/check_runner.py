"""Runs one check once, and stores its result."""

import asyncio
from dataclasses import replace

from loopwright.activities.runtime.effects import Effects, Recorder
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.sandbox.grants import secrets_of
from loopwright.adapters.store.database import Tx
from loopwright.adapters.test_reports.wrapping import Unwrapped, WrappedCheck, pytest_refused
from loopwright.domain.common.base import Ref
from loopwright.domain.common.errors import DiskFull
from loopwright.domain.runs.spec import Spec
from loopwright.domain.verify import schema
from loopwright.domain.verify.checks import CheckResult, why_unrunnable
from loopwright.domain.verify.guard.results import ExecutedTests, TestCounts, exempt
from loopwright.domain.verify.guard.tampering import CheckObservation
from loopwright.domain.verify.output import excerpt
from loopwright.domain.verify.verdicts import Verification
from loopwright.domain.workspace.environment import CommandResult, Workspace

_EXCERPT = 8000
Observations = dict[str, CheckObservation]


class CheckRunner:
    def __init__(self, effects: Effects, worktrees: Worktrees) -> None:
        self._effects, self._worktrees = effects, worktrees

    async def run(
        self, spec: Spec, checking: schema.CheckContext, name: str, rerun: int = 0, afresh: bool = False
    ) -> schema.CheckOutput:
        workspace, criterion = checking.workspace, next(c for c in spec.criteria if c.id == name)
        wrapped = WrappedCheck(criterion.command or "", spec.options.test_report, afresh)

        async def job(interrupted: bool) -> Recorder[schema.CheckOutput]:
            ran, seen, rewrote = await self._with_room(spec, workspace, wrapped, interrupted)
            cases = seen.report.cases
            hint = None
            if checking.baseline and (ran.exit_code or seen.hidden_status) and not (rerun or ran.lacked_room):
                hint = await self._worktrees.hint(spec.site, workspace, seen.output)
            tests = None if cases is None else ExecutedTests.of(cases)

            def record(tx: Tx) -> schema.CheckOutput:
                output = tx.blobs.put(seen.output)
                if hint:
                    tx.records.note(workspace.run, "warning", hint)
                check = CheckResult(
                    command=wrapped.check,
                    excerpt=excerpt(seen.output, _EXCERPT, output),
                    output=output,
                    lacked_room=ran.lacked_room,
                    rewrote=rewrote[:20],
                    hidden_status=seen.hidden_status,
                    not_found=seen.not_found[:20],
                    unfinished=not seen.report.finished,
                    tests=None if cases is None else TestCounts.of(cases),
                    executed=tx.blobs.put(tests) if tests else None,
                    **ran.model_dump(include={"exit_code", "timed_out", "seconds"}),
                )
                if not criterion.measured:
                    allowed = spec.options.allow_failing
                    base = at_the_base(tx, checking.base_evidence).get(name) if allowed else None
                    red = tests if checking.baseline else base.tests if base else None
                    check = check.judged_by_tests(tests, exempt(allowed, red))
                ref = tx.blobs.put(check)
                return schema.CheckOutput(result=ref, unrunnable=why_unrunnable(check, spec.goal))

            return record

        key = f"{workspace.key}/{name}/{rerun}"
        return await self._effects.once(key, workspace.key, schema.CheckOutput, job)

    async def _with_room(
        self, spec: Spec, workspace: Workspace, wrapped: WrappedCheck, interrupted: bool
    ) -> tuple[CommandResult, Unwrapped, list[str]]:
        """Run the check, and put back what it rewrote.

        A lack of room is the check's result if the run filled the disk, since only its maker can mend that.
        Otherwise this raises `DiskFull`, and the run waits.
        """
        try:
            if interrupted:
                self._worktrees.require_room(workspace.run)
                await self._worktrees.restore(spec.site, workspace)
            ran, seen = await self._execute(spec, workspace, wrapped)
            if ran.no_room and ran.lacked_room and not ran.no_room.is_cause:
                self._worktrees.require_room(workspace.run)
            return ran, seen, await self._worktrees.restore(spec.site, workspace)
        except DiskFull:
            if not (no_room := self._worktrees.filled_by(workspace.run)):
                raise
            ran = CommandResult(exit_code=1, output=f"[{no_room}]\n", seconds=0, no_room=no_room)
            return ran, wrapped.unwrap(ran.output, {}), []

    async def _execute(
        self, spec: Spec, workspace: Workspace, wrapped: WrappedCheck
    ) -> tuple[CommandResult, Unwrapped]:
        ran = await self._worktrees.run(spec.site, workspace, wrapped.script, spec.options.check_timeout)
        seen = await asyncio.to_thread(lambda: wrapped.unwrap(ran.output, secrets_of(spec.site)))
        if wrapped.pytest and pytest_refused(seen.output):
            return await self._execute(spec, workspace, replace(wrapped, pytest=False))
        if ran.lacked_room and str(ran.no_room) not in seen.output:  # It was stopped amid its reports.
            seen = replace(seen, output=f"{seen.output}[{ran.no_room}]\n")
        return ran, seen


def observed(tx: Tx, check: CheckResult) -> CheckObservation:
    return CheckObservation(check, tx.blobs.load(check.executed, ExecutedTests) if check.executed else None)


def at_the_base(tx: Tx, evidence: Ref | None) -> Observations:
    criteria = tx.blobs.load(evidence, Verification).criteria if evidence else []
    return {criterion.id: observed(tx, criterion.check) for criterion in criteria if criterion.check}
