"""A dynamic workflow: step the script, carry out the calls that it makes, and hand it their results."""

import asyncio

from pydantic import ValidationError
from temporalio import workflow

from loopwright.activities.fanout import FanOutActivities
from loopwright.activities.scripting import ScriptActivities
from loopwright.domain.common.base import Ref
from loopwright.domain.runs.control import WaitReason
from loopwright.domain.runs.schema import ChildTask
from loopwright.domain.runs.status import Ending, RunStatus
from loopwright.features.scripting.logic import answered
from loopwright.features.scripting.schema import (
    COMPLETED,
    AdvanceInput,
    AdvanceResult,
    ConfirmResultInput,
    DraftInput,
    FinishedCall,
    PendingCall,
    ScriptContinuation,
    ScriptCursor,
    ScriptInput,
)
from loopwright.workflows.runtime.calls import call, history_is_long
from loopwright.workflows.runtime.children import ChildRuns
from loopwright.workflows.runtime.last_steps import distill_now, learn
from loopwright.workflows.runtime.run import RunWorkflow

_DRAFTS = 3
_MOST_PHASES = 100
_BATCH = 8  # Starting a child locks its parent. Hundreds at a time contend, and the server backs them off.


@workflow.defn(failure_exception_types=[ValidationError, TypeError])
class ScriptWorkflow(RunWorkflow):
    @workflow.run
    async def run(self, request: ScriptInput) -> RunStatus:
        return await self.live(self._life(request))

    async def _life(self, request: ScriptInput) -> RunStatus:
        if request.carried:
            self.state, self._cursor = request.carried.state, request.carried.cursor
        elif refused := await self.open(request):
            return refused
        self._tree, self._run = ChildRuns(self), self.state.opened.run
        ending = await self.supervise(self._go_on() if request.carried else self._begin(request))
        if ending is None:
            carried = ScriptContinuation(state=self.state, cursor=self._cursor)
            workflow.continue_as_new(ScriptInput(repo=request.repo, script="...", carried=carried))
        await call(
            ScriptActivities.drop_script, self._run.key, "stop the interpreter", self._run.queue, cleanup=True
        )
        await learn(self, ending)
        return await self.close(ending)

    async def _begin(self, request: ScriptInput) -> Ending | None:
        script = await self._draft()
        if isinstance(script, Ending):
            return script
        self.state.submission = script
        if request.task and not request.approved:
            self.note("step", "review")
            hold = WaitReason(kind="approval", reason="Run the script that was written for this task?")
            if not (ending := answered(await self.hold(self._run, hold))).succeeded:
                return ending
        self.note("step", "script")
        self._cursor = ScriptCursor(run=self._run.key, script=script, started=workflow.now())
        return await self._go_on()

    async def _draft(self) -> Ref | Ending:
        """A written script that fails its check goes back, a bounded number of times."""
        writing = DraftInput(run=self._run.key)
        for attempt in range(1, _DRAFTS + 2):
            draft = await call(ScriptActivities.draft_script, writing, "check the script", self._run.queue)
            if draft.script:
                return draft.script
            if attempt <= _DRAFTS:
                self.note("step", "write the script")
                ticket = ChildTask(
                    name=f"write-{attempt}", kind="agent", request=draft.request, phase="write"
                )
                if not (
                    writer := await self._tree.run(ticket, f"write the script, draft {attempt}")
                ).succeeded:
                    return Ending(status=writer.status, reason=f"There is no script. {writer.reason}")
                writing.writer = writer.key
        return Ending(status="error", reason=f"No written script passed its check: {draft.problem}")

    async def _go_on(self) -> Ending | None:
        """Calls wait in the interpreter until there is room, so the workflow holds only the live ones."""
        cursor, running = self._cursor, list[asyncio.Task[FinishedCall]]()
        try:
            while not (stepped := await self._step(self.state.opened.agents_at_once - len(running))).ending:
                running.extend(asyncio.create_task(self._carry_out(order)) for order in stepped.orders)
                if not running:
                    return Ending(status="error", reason="The script waits for something that cannot happen.")
                if len(stepped.orders) < _BATCH:
                    await workflow.wait_condition(lambda: any(task.done() for task in running))
                # Continuing as new would cut children off. It never stops the first wave from filling.
                if quiet := history_is_long(self._run) and any(task.done() for task in running):
                    await workflow.wait_condition(lambda: all(t.done() for t in running))
                cursor.done = [task.result() for task in running if task.done()]
                running[:] = [task for task in running if not task.done()]
                if quiet:
                    return None
        finally:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)
        return await self._conclude(stepped)

    async def _step(self, room: int) -> AdvanceResult:
        cursor = self._cursor
        advance = AdvanceInput(cursor=cursor.model_copy(update={"phases": []}), room=min(room, _BATCH))
        stepped = await call(
            ScriptActivities.advance_script, advance, f"script step {cursor.step + 1}", self._run.queue
        )
        cursor.step, cursor.taken, cursor.done = cursor.step + 1, cursor.taken + len(stepped.orders), []
        for order in stepped.orders:
            if order.phase and order.phase not in cursor.phases and len(cursor.phases) < _MOST_PHASES:
                cursor.phases.append(order.phase)
                self.note("step", order.phase)
        return stepped

    async def _carry_out(self, order: PendingCall) -> FinishedCall:
        done = FinishedCall(call=order.call, ending=COMPLETED)
        what = f"call {order.call + 1}: {order.kind}"
        summary = f"{order.phase}, {what}" if order.phase else what
        match order.kind:
            case "run":
                done.command = await self._tree.command(order.name, order.request, order.commit, summary)
            case "approve":
                commit = None if order.commit == self._run.base else order.commit
                hold = WaitReason(kind="approval", reason=order.question, commit=commit)
                done.ending = answered(await self.hold(self._run, hold))
            case "keep":
                await self._tree.adopt(order.commit)
                done.branch = self.state.status.branch
            case "distill":
                done.ending = await distill_now(self, order.name)
            case _:
                ticket = ChildTask(name=order.name, **dict(order))
                done.ending, done.child = None, await self._tree.run(ticket, summary)
                self.state.status.iterations += done.child.iterations
        return done

    async def _conclude(self, last: AdvanceResult) -> Ending:
        """A script that ends on a child's result takes that child's ending, commit and evidence."""
        ending, child = last.ending or COMPLETED, last.child
        if child and child.succeeded:
            commit = child.commit
            confirming = ConfirmResultInput(run=self._run.key, child=child.key)
            if judging := await call(FanOutActivities.ask_to_confirm, confirming, "gather the criteria"):
                ticket = ChildTask(
                    name="whole", kind="verify", phase="verify", commit=commit, **dict(judging)
                )
                child = await self._tree.run(ticket, "verify the result")
                ending = Ending(status=child.status, reason=child.reason)
            await self._tree.adopt(commit, child)
            if self.state.status.commit not in (None, commit):  # it kept other work than that
                ending, self.state.evidence = COMPLETED, None
        self.state.submission = last.product
        return await self.accepted(ending)
