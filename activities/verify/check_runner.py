"""Runs one check once, when the host has room for it, and stores its result."""

from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from typing import NamedTuple

from loopwright.activities.runtime.dependencies import SharedAdapters
from loopwright.activities.runtime.effects import Recorder
from loopwright.adapters.host.check_slots import CheckSlots, Demand, watch_cpu_wait
from loopwright.adapters.host.differences import obstacles_of
from loopwright.adapters.host.progress import Shown
from loopwright.adapters.sandbox.grants import secrets_of
from loopwright.adapters.store.database import Tx
from loopwright.adapters.test_reports.running import CheckRun, run_check
from loopwright.adapters.test_reports.wrapping import WrappedCheck
from loopwright.domain.common.base import Ref
from loopwright.domain.common.errors import DiskFull
from loopwright.domain.common.text import short_command
from loopwright.domain.runs.spec import Spec
from loopwright.domain.verify import schema
from loopwright.domain.verify.checks import CheckResult, is_repeatable, why_unrunnable
from loopwright.domain.verify.criteria import Criterion
from loopwright.domain.verify.guard.results import ExecutedTests, exempt
from loopwright.domain.verify.guard.tampering import CheckObservation
from loopwright.domain.verify.reruns import cores_needed, is_instant, overdue_after, was_crowded_out
from loopwright.domain.verify.selection import Selection, select_tests, shows_the_change
from loopwright.domain.verify.verdicts import Verification
from loopwright.domain.workspace.environment import CommandEnvironment, CommandResult, Workspace
from loopwright.domain.workspace.obstacles import Obstacle, blame, describe

Observations = dict[str, CheckObservation]


class _EarlierRuns(NamedTuple):
    base: CheckObservation | None
    first: CheckObservation | None

    @property
    def selection(self) -> Selection | None:
        """Return the tests that are enough for the proof, if all of them take more than a moment."""
        if not (self.base and self.first) or is_instant({"": self.first.check}):
            return None
        return select_tests(self.base.tests, self.first.tests)


class CheckRunner:
    def __init__(self, shared: SharedAdapters, slots: CheckSlots) -> None:
        self._store, self._effects, self._slots = shared.store, shared.effects, slots
        self._mirrors, self._worktrees = shared.mirrors, shared.worktrees

    async def run(self, spec: Spec, checking: schema.CheckContext, name: str) -> schema.CheckOutput:
        workspace, criterion = checking.workspace, _criterion(spec, name)
        is_mixed = checking.original or checking.without_change
        # The base's tests may need a package that the change drops together with their use of it.
        site = spec.site if is_mixed else spec.site.for_checks(checking.beside_a_maker)

        async def job(interrupted: bool) -> Recorder[schema.CheckOutput]:
            earlier = await self._store.read(_earlier_runs, checking, name)
            run, rewrote, cpu_wait = await self._in_its_turn(spec, site, checking, name, earlier, interrupted)
            tests, base = run.tests, earlier.base.tests if earlier.base else None
            allowed = exempt(spec.options.allow_failing, tests if checking.baseline else base)
            obstacles: list[Obstacle] = []
            if not (checking.rerun or is_mixed):
                adapters = self._worktrees, self._mirrors
                obstacles = await obstacles_of(run, site, workspace, *adapters, allowed)

            def record(tx: Tx) -> schema.CheckOutput:
                check = run.result(tx.blobs.put(run.seen.output))
                check.rewrote, check.executed = rewrote[:20], tx.blobs.put(tests) if tests else None
                check.cpu_wait = cpu_wait
                if not criterion.measured:
                    check = check.judged_by_tests(tests, allowed)
                if checking.in_company and earlier.first:
                    check.crowded_out = int(was_crowded_out(check, earlier.first.check))
                if not (check.passed or spec.options.run_anyway):
                    check.obstacle = blame(check.command, obstacles, _aims(spec)) or ""
                output = with_its_stop(spec, checking, check, tx.blobs.put(check))
                output.is_repeatable = is_repeatable(check) and not (obstacles or run.ran.refused)
                if obstacles and checking.baseline and not (output.stops or check.passed):
                    shown = short_command(check.command)
                    hint = f"`{shown}` may fail for its environment: {describe(obstacles)}"
                    tx.records.note(workspace.run, "warning", hint)
                return output

            return record

        key = f"{workspace.key}/{name}/{checking.rerun}"
        return await self._effects.once(key, workspace.key, schema.CheckOutput, job)

    def showing(
        self, spec: Spec, checking: schema.CheckContext, name: str, until: str = ""
    ) -> AbstractAsyncContextManager[Shown]:
        """Show the check as waiting for its turn, until it is told to begin."""
        is_mixed = checking.original or checking.without_change or _criterion(spec, name).measured
        return self._worktrees.progress.showing(
            checking.workspace.run,
            _criterion(spec, name).command or "",
            label=checking.label,
            number=checking.rerun + 1,
            of=checking.rounds or (1 if is_mixed else 1 + spec.options.flaky_reruns),
            waiting=True,
            until=until,
        )

    async def _in_its_turn(
        self,
        spec: Spec,
        site: CommandEnvironment,
        checking: schema.CheckContext,
        name: str,
        earlier: _EarlierRuns,
        interrupted: bool,
    ) -> tuple[CheckRun, list[str], float]:
        """Return the run, the files that it rewrote, and the share of its time that cores were short."""
        criterion, workspace, opens_round = (
            _criterion(spec, name),
            checking.workspace,
            [name] == checking.criteria[:1],
        )
        wrapped = WrappedCheck(criterion.command or "", spec.options.test_report, afresh=opens_round)
        known, cores = earlier.first or earlier.base, self._slots.cores
        last = known.check if known else None
        needed = cores_needed(last, spec.options.check_timeout, cores)
        # A measurement needs a quiet machine.
        demand = Demand(
            cores if checking.alone or criterion.measured else needed,
            site.reaches_outside,
            bool(checking.rerun),
            None if criterion.measured and not last else overdue_after(last),
        )

        async with self.showing(spec, checking, name, wrapped.marker) as shown, self._slots.turn(demand):
            shown.begin()
            cpu_wait = watch_cpu_wait()
            if checking.proves and (only := earlier.selection):
                selected = replace(wrapped, only=only)
                run, rewrote = await self._with_room(spec, site, workspace, selected, interrupted, shown)
                if await self._shows_the_change(spec, checking, selected, run):
                    return run, rewrote, cpu_wait()
            run, rewrote = await self._with_room(spec, site, workspace, wrapped, interrupted, shown)
            return run, rewrote, cpu_wait()

    async def _shows_the_change(
        self, spec: Spec, checking: schema.CheckContext, selected: WrappedCheck, without: CheckRun
    ) -> bool:
        """Run the same few tests with the change, since one may fail only for want of the other tests."""
        if not (without.tests and without.tests.failing):
            return False
        own = {"key": f"{checking.workspace.key}-control", "commit": checking.proves}
        workspace = checking.workspace.model_copy(update=own)
        try:
            control, _ = await self._with_room(spec, spec.site.for_checks(), workspace, selected, False, None)
        finally:
            await self._worktrees.remove(workspace)
        return shows_the_change(without.tests, control.tests)

    async def _with_room(
        self,
        spec: Spec,
        site: CommandEnvironment,
        workspace: Workspace,
        wrapped: WrappedCheck,
        interrupted: bool,
        shown: Shown | None,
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


def _criterion(spec: Spec, name: str) -> Criterion:
    return next(each for each in spec.criteria if each.id == name)


def _earlier_runs(tx: Tx, checking: schema.CheckContext, name: str) -> _EarlierRuns:
    first = observed(tx, tx.blobs.load(ref, CheckResult)) if (ref := checking.first.get(name)) else None
    return _EarlierRuns(at_the_base(tx, checking.base_evidence).get(name), first)


def _aims(spec: Spec) -> str:
    return f"{spec.described}\n{spec.wider_goal}"


def with_its_stop(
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
