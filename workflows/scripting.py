"""The Script workflow. It steps a script, carries out the script's calls, and hands it their results."""

import asyncio

from temporalio import workflow

from loopwright.domain.common.base import Ref
from loopwright.domain.runs.control import WaitReason
from loopwright.domain.runs.schema import ChildTask
from loopwright.domain.runs.status import Ending, RunStatus
from loopwright.features.scripting import schema
from loopwright.features.scripting.logic import answered
from loopwright.workflows.runtime.calls import INPUT_ERRORS, call, history_is_long
from loopwright.workflows.runtime.children import ChildRuns
from loopwright.workflows.runtime.finishing import finish
from loopwright.workflows.runtime.last_steps import distill_now, learn
from loopwright.workflows.runtime.run import RunWorkflow
from loopwright.workflows.runtime.starting import entry_point

_DRAFTS = 3
_MOST_PHASES = 100
_BATCH = 8  # Starting a child locks its parent. Hundreds at a time contend, and the server backs them off.


@workflow.defn(name=schema.ScriptInput.workflow, failure_exception_types=INPUT_ERRORS)
class ScriptWorkflow(RunWorkflow):
    @entry_point
    async def run(self, request: schema.ScriptInput) -> RunStatus:
        return await self.shielded(self._main(request))

    async def _main(self, request: schema.ScriptInput) -> RunStatus:
        if request.carried:
            self.restore(request.carried.state)
            self._cursor = request.carried.cursor
        elif refused := await self.open(request):
            return refused
        self._children, self._run = ChildRuns(self), self.context.run
        ending = await self.supervise(self._run_script() if request.carried else self._begin(request))
        if ending is None:
            carried = schema.ScriptContinuation(state=self.state, cursor=self._cursor)
            workflow.continue_as_new(schema.ScriptInput(repo=request.repo, script="...", carried=carried))
        await call(schema.DROP_SCRIPT, self._run.key, "stop the interpreter", self._run.queue, cleanup=True)
        await finish(self, ending)
        await learn(self, ending)
        return await self.close(ending)

    async def _begin(self, request: schema.ScriptInput) -> Ending | None:
        script = await self._draft()
        if isinstance(script, Ending):
            return script
        self.set_answer(script)
        if request.task and not request.approved:
            self.note("step", "review")
            hold = WaitReason(kind="approval", reason="Run the script that was written for this task?")
            if not (ending := answered(await self.hold(self._run, hold))).succeeded:
                return ending
        self.note("step", "script")
        self._cursor = schema.ScriptCursor(run=self._run.key, script=script, started=workflow.now())
        return await self._run_script()

    async def _draft(self) -> Ref | Ending:
        """Return the script. A model's draft that fails the check is rewritten a few times."""
        writing = schema.DraftInput(run=self._run.key)
        for attempt in range(1, _DRAFTS + 2):
            draft = await call(schema.DRAFT_SCRIPT, writing, "check the script", self._run.queue)
            if draft.script:
                return draft.script
            if attempt <= _DRAFTS:
                self.note("step", "write the script")
                task = ChildTask(name=f"write-{attempt}", kind="agent", request=draft.request, phase="write")
                writer = await self._children.run(task, f"write the script, draft {attempt}")
                if not writer.succeeded:
                    return Ending(status=writer.status, reason=f"There is no script. {writer.reason}")
                writing.writer = writer.key
        return Ending(status="error", reason=f"No written script passed its check: {draft.problem}")

    async def _run_script(self) -> Ending | None:
        """Run the script. Calls wait in the interpreter for room, so the workflow holds only live ones."""
        cursor, running = self._cursor, list[asyncio.Task[schema.FinishedCall]]()
        try:
            while not (stepped := await self._step(self.context.agents_at_once - len(running))).ending:
                running.extend(asyncio.create_task(self._carry_out(order)) for order in stepped.orders)
                if not running:
                    return Ending(status="error", reason="The script waits for something that cannot happen.")
                if len(stepped.orders) < _BATCH:
                    await workflow.wait_condition(lambda: any(task.done() for task in running))
                # Continuing as new would cut children off, so wait for them. Let the first wave fill first.
                if draining := history_is_long(self._run) and any(task.done() for task in running):
                    await workflow.wait_condition(lambda: all(t.done() for t in running))
                cursor.done = [task.result() for task in running if task.done()]
                running[:] = [task for task in running if not task.done()]
                if draining:
                    return None
        finally:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)
        return await self._conclude(stepped)

    async def _step(self, room: int) -> schema.AdvanceResult:
        cursor = self._cursor
        advance = schema.AdvanceInput(cursor=cursor.model_copy(update={"phases": []}), room=min(room, _BATCH))
        summary = f"script step {cursor.step + 1}"
        stepped = await call(schema.ADVANCE_SCRIPT, advance, summary, self._run.queue)
        cursor.step, cursor.taken, cursor.done = cursor.step + 1, cursor.taken + len(stepped.orders), []
        for order in stepped.orders:
            if order.phase and order.phase not in cursor.phases and len(cursor.phases) < _MOST_PHASES:
                cursor.phases.append(order.phase)
                self.note("step", order.phase)
        return stepped

    async def _carry_out(self, order: schema.PendingCall) -> schema.FinishedCall:
        done = schema.FinishedCall(call=order.call, ending=schema.COMPLETED)
        what = f"call {order.call + 1}: {order.kind}"
        summary = f"{order.phase}, {what}" if order.phase else what
        match order.kind:
            case "run":
                done.command = await self._children.command(order.name, order.request, order.commit, summary)
            case "approve":
                commit = None if order.commit == self._run.base else order.commit
                hold = WaitReason(kind="approval", reason=order.question, commit=commit)
                done.ending = answered(await self.hold(self._run, hold))
            case "keep":
                await self._children.adopt(order.commit)
                done.branch = self.state.status.branch
            case "distill":
                done.ending = await distill_now(self, order.name)
            case _:
                task = ChildTask(name=order.name, **dict(order))
                done.ending, done.child = None, await self._children.run(task, summary)
                self.add_iterations(done.child.iterations)
        return done

    async def _conclude(self, last: schema.AdvanceResult) -> Ending:
        """A script that ends on a child's result takes that child's ending, commit and evidence."""
        ending, child = last.ending or schema.COMPLETED, last.child
        if child and child.succeeded:
            commit = child.commit
            confirming = schema.ConfirmResultInput(run=self._run.key, child=child.key)
            if judging := await call(schema.ASK_TO_CONFIRM, confirming, "gather the criteria"):
                task = ChildTask(name="whole", kind="verify", phase="verify", commit=commit, **dict(judging))
                child = await self._children.run(task, "verify the result")
                ending = Ending(status=child.status, reason=child.reason) if ending.succeeded else ending
            await self._children.adopt(commit, child)
            if self.state.status.commit not in (None, commit):  # The script kept other work.
                if ending.succeeded or not workflow.patched("kept-work-hides-no-failure"):
                    ending = schema.COMPLETED
                self.set_evidence(None)
        self.set_answer(last.product)
        return await self.accepted(ending)


WORKFLOWS = [ScriptWorkflow]
