"""The FanOut workflow. It plans pieces, runs a goal for each, merges them, and verifies the whole."""

import asyncio

from temporalio import workflow

from loopwright.domain.common.text import plural
from loopwright.domain.runs.context import PendingMerge
from loopwright.domain.runs.schema import ChildResult, ChildTask
from loopwright.domain.runs.status import Ending, RunStatus
from loopwright.domain.verify.schema import VerifyTask
from loopwright.features.fanout import schema
from loopwright.features.fanout.logic import PLANNER, fanout_ending, piece_name
from loopwright.workflows.checks import check_commit
from loopwright.workflows.runtime.calls import INPUT_ERRORS, call, together
from loopwright.workflows.runtime.children import ChildRuns
from loopwright.workflows.runtime.last_steps import learn
from loopwright.workflows.runtime.run import RunWorkflow
from loopwright.workflows.runtime.starting import entry_point


@workflow.defn(name=schema.FanOutRequest.workflow, failure_exception_types=INPUT_ERRORS)
class FanOutWorkflow(RunWorkflow):
    @entry_point
    async def run(self, request: schema.FanOutRequest) -> RunStatus:
        last_step = None if request.plan_only else learn
        return await self.run_once(request, lambda: self._fan_out(request), last_step)

    async def _fan_out(self, request: schema.FanOutRequest) -> Ending:
        self._children, self._run = ChildRuns(self), self.context.run
        self.note("step", "baseline")
        self.take_baseline(await check_commit(VerifyTask.of_base(self.context)))
        plan = await self._plan(request)
        if isinstance(plan, Ending):
            return plan
        if request.plan_only:
            self.set_answer(plan.plan)
            reason = "This is the plan. Save it, and run it with --plan FILE."
            return Ending(status="completed", reason=reason)

        self._planned, self._failed = plan, dict[str, Ending]()
        self._outcomes = {step.id: asyncio.Future[ChildResult | None]() for step in plan.steps}
        self.note("step", f"work on {plural(len(plan.steps), 'piece')}")
        await together([*map(self._work, plan.steps), self._merge_all()])
        ending = fanout_ending(self._failed, await self._verify_whole(), len(plan.steps))
        return await self.accepted(ending)

    async def _plan(self, request: schema.FanOutRequest) -> schema.PlanTasks | Ending:
        reading = schema.ReadPlanInput(run=self._run.key)
        if not (request.plan or request.plan_text or request.each):
            self.note("step", "plan")
            asked = await call(schema.ASK_FOR_A_PLAN, self._run.key, "brief the planner")
            task = ChildTask(name=PLANNER, kind="agent", request=asked, phase="plan")
            planner = await self._children.run(task, "plan the pieces")
            if not planner.succeeded:
                return Ending(status=planner.status, reason=f"There is no plan. {planner.reason}")
            reading.planner = planner.key
        return await call(schema.READ_PLAN, reading, "read the plan")

    async def _work(self, step: schema.PieceTask) -> None:
        """Run a piece, starting from the merge of the pieces that it comes after."""
        start: str | None = self._run.base
        for name in step.after:
            needed, label = await self._outcomes[name], f"{name}-for-{step.id}"
            start = await self._merge(start, needed, name, label) if start and needed else None
        outcome = None
        if start:
            name = piece_name(step.id)
            task = ChildTask(name=name, kind="goal", request=step.request, phase="pieces", commit=start)
            outcome = await self._children.run(task, f"piece: {step.id}")
            outcome.commit = outcome.commit or start  # It may have found nothing to change.
            self.add_iterations(outcome.iterations)
        ending = outcome or Ending(status="blocked", reason="A piece that it comes after failed.")
        why = "" if ending.succeeded else f". {ending.reason}"
        self.note("verdict", f"{step.id}: {ending.status}{why}")
        if not ending.succeeded:
            self._failed[step.id] = ending
        self._outcomes[step.id].set_result(outcome if ending.succeeded else None)

    async def _merge_all(self) -> None:
        """Merge in the plan's order, not the order of finishing, so that the result is repeatable."""
        for step in self._planned.steps:
            outcome, merged = await self._outcomes[step.id], self.state.status.commit or self._run.base
            if outcome and (commit := await self._merge(merged, outcome, step.id, step.id)):
                await self._children.adopt(commit)
            elif outcome:
                reason = "Its conflicts could not be resolved."
                self._failed[step.id] = Ending(status="blocked", reason=reason)

    async def _merge(self, into: str, piece: ChildResult, piece_id: str, name: str) -> str | None:
        merge = PendingMerge(commit=piece.commit or into, label=piece_id)
        resolved = await self._children.merge_and_resolve(into, merge, name, self._planned.plan)
        return resolved if isinstance(resolved, str) else None

    async def _verify_whole(self) -> ChildResult | None:
        """Verify the merge, because pieces that pass alone can fail together."""
        merged = {
            name: done.key
            for name, each in self._outcomes.items()
            if (done := each.result()) and name not in self._failed
        }
        if not merged:
            return None
        self.note("step", "verify the whole")
        pieces = schema.MergedPieces(run=self._run.key, plan=self._planned.plan, pieces=merged)
        judging = await call(schema.ASK_TO_VERIFY, pieces, "gather the criteria")
        commit = self.state.status.commit
        task = ChildTask(name="whole", kind="verify", phase="verify", commit=commit, **dict(judging))
        whole = await self._children.run(task, "verify the whole")
        await self._children.adopt(commit, whole)
        return whole


WORKFLOWS = [FanOutWorkflow]
