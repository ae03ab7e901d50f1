"""Runs one check once, and stores its result."""

from loopwright.activities.runtime.effects import Effects, Recorder
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.host.differences import obstacles_of
from loopwright.adapters.host.progress import Shown
from loopwright.adapters.sandbox.grants import secrets_of
from loopwright.adapters.store.database import Store, Tx
from loopwright.adapters.test_reports.running import CheckRun, run_check
from loopwright.adapters.test_reports.wrapping import WrappedCheck
from loopwright.domain.common.base import Ref
from loopwright.domain.common.errors import DiskFull
from loopwright.domain.common.text import one_line
from loopwright.domain.runs.spec import Spec
from loopwright.domain.verify import schema
from loopwright.domain.verify.checks import CheckResult, why_unrunnable
from loopwright.domain.verify.guard.results import ExecutedTests, exempt
from loopwright.domain.verify.guard.tampering import CheckObservation
from loopwright.domain.verify.verdicts import Verification
from loopwright.domain.workspace.environment import CommandEnvironment, CommandResult, Workspace
from loopwright.domain.workspace.obstacles import Obstacle, blame, describe

Observations = dict[str, CheckObservation]


class CheckRunner:
    def __init__(self, store: Store, effects: Effects, mirrors: Mirrors, worktrees: Worktrees) -> None:
        self._store, self._effects, self._mirrors, self._worktrees = store, effects, mirrors, worktrees

    async def run(
        self, spec: Spec, checking: schema.CheckContext, name: str, rerun: int = 0, afresh: bool = False
    ) -> schema.CheckOutput:
        workspace, criterion = checking.workspace, next(c for c in spec.criteria if c.id == name)
        wrapped = WrappedCheck(criterion.command or "", spec.options.test_report, afresh)
        # The base's tests may need a package that the change drops together with their use of it.
        site = spec.site if checking.original or checking.without_change else spec.site.for_checks()

        async def job(interrupted: bool) -> Recorder[schema.CheckOutput]:
            async with self._worktrees.progress.showing(
                workspace.run, wrapped.check, label=_label(checking), number=rerun + 1, until=wrapped.marker
            ) as shown:
                run, rewrote = await self._with_room(spec, site, workspace, wrapped, interrupted, shown)
            tests = run.tests
            allowed = await self._exempt(spec, checking, name, tests)
            obstacles: list[Obstacle] = []
            if not (rerun or checking.original or checking.without_change):
                adapters = self._worktrees, self._mirrors
                obstacles = await obstacles_of(run, site, workspace, *adapters, allowed)

            def record(tx: Tx) -> schema.CheckOutput:
                check = run.result(tx.blobs.put(run.seen.output))
                check.rewrote, check.executed = rewrote[:20], tx.blobs.put(tests) if tests else None
                if not criterion.measured:
                    check = check.judged_by_tests(tests, allowed)
                if not (check.passed or spec.options.run_anyway):
                    check.obstacle = blame(check.command, obstacles, _aims(spec)) or ""
                output = _with_its_stop(spec, checking, check, tx.blobs.put(check))
                if obstacles and checking.baseline and not (output.stops or check.passed):
                    hint = f"`{one_line(check.command)}` may fail for its environment: {describe(obstacles)}"
                    tx.records.note(workspace.run, "warning", hint)
                return output

            return record

        key = f"{workspace.key}/{name}/{rerun}"
        return await self._effects.once(key, workspace.key, schema.CheckOutput, job)

    async def _exempt(
        self, spec: Spec, checking: schema.CheckContext, name: str, tests: ExecutedTests | None
    ) -> set[str]:
        if (allowed := spec.options.allow_failing) and not checking.baseline:
            base = (await self._store.read(at_the_base, checking.base_evidence)).get(name)
            tests = base.tests if base else None
        return exempt(allowed, tests)

    async def _with_room(
        self,
        spec: Spec,
        site: CommandEnvironment,
        workspace: Workspace,
        wrapped: WrappedCheck,
        interrupted: bool,
        shown: Shown,
    ) -> tuple[CheckRun, list[str]]:
        """Run the check, and put back what it rewrote.

        A lack of room is the check's result if the run filled the disk, since only its maker can mend that.
        Otherwise this raises `DiskFull`, and the run waits.
        """
        timeout = spec.options.check_timeout
        try:
            if interrupted:
                self._worktrees.require_room(workspace.run)
                await self._worktrees.restore(site, workspace)
            run = await run_check(
                wrapped,
                lambda script: self._worktrees.run(site, workspace, script, timeout, watch=shown),
                secrets_of(site),
            )
            if run.ran.no_room and run.ran.lacked_room and not run.ran.no_room.is_cause:
                self._worktrees.require_room(workspace.run)
            return run, await self._worktrees.restore(site, workspace)
        except DiskFull:
            if not (no_room := self._worktrees.filled_by(workspace.run)):
                raise
            ran = CommandResult(exit_code=1, output=f"[{no_room}]\n", seconds=0, no_room=no_room)
            return CheckRun(wrapped.check, ran, wrapped.unwrap(ran.output, {})), []


def _label(checking: schema.CheckContext) -> str:
    if checking.original:
        return "with the base's tests"
    if checking.without_change:
        return "with the base's code"
    return "at the base" if checking.baseline else ""


def _aims(spec: Spec) -> str:
    return f"{spec.described}\n{spec.wider_goal}"


def _with_its_stop(
    spec: Spec, checking: schema.CheckContext, check: CheckResult, ref: Ref
) -> schema.CheckOutput:
    """Decide whether the run must end at this check, before it pays a model."""
    if spec.options.run_anyway:
        return schema.CheckOutput(result=ref)
    # The commit that `verify` judges may mend what the base lacks, and it costs nothing to find out.
    is_due = checking.baseline != (spec.request.kind == "verify")
    if check.obstacle:
        return schema.CheckOutput(result=ref, unrunnable=check.obstacle if is_due else None, stops=is_due)
    return schema.CheckOutput(result=ref, unrunnable=why_unrunnable(check, _aims(spec)))


def observed(tx: Tx, check: CheckResult) -> CheckObservation:
    return CheckObservation(check, tx.blobs.load(check.executed, ExecutedTests) if check.executed else None)


def at_the_base(tx: Tx, evidence: Ref | None) -> Observations:
    criteria = tx.blobs.load(evidence, Verification).criteria if evidence else []
    return {criterion.id: observed(tx, criterion.check) for criterion in criteria if criterion.check}
