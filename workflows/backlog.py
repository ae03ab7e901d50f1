"""The Backlog workflow. Each task is a goal of its own, with its own branch and its share of the budget."""

import asyncio
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ApplicationError, FailureError

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.runs.control import ControlAnswer
from loopwright.domain.runs.schema import ChildTask
from loopwright.domain.runs.status import Ending, RunStatus
from loopwright.features.backlog.logic.endings import verdict_line
from loopwright.features.backlog.schema import workflow as schema
from loopwright.features.publishing.schema.workflow import PUBLISH_RESULTS
from loopwright.workflows.runtime.calls import INPUT_ERRORS, call, cause_of, child_id, is_cancelled
from loopwright.workflows.runtime.children import ChildRuns
from loopwright.workflows.runtime.controls import Control
from loopwright.workflows.runtime.last_steps import learn
from loopwright.workflows.runtime.run import RunWorkflow
from loopwright.workflows.runtime.starting import entry_point
from loopwright.workflows.runtime.timers import wait_until

_ADD_TASK = "Add a task. Data: its title as a JSON string, or an object like those of `tasks`."
_FIRST_LOOK, _SLOWEST_LOOK = 0.5, 300.0


@workflow.defn(name=schema.BacklogRequest.workflow, failure_exception_types=INPUT_ERRORS)
class BacklogWorkflow(RunWorkflow):
    """The store holds the tasks and says which may start, so the history has only their numbers."""

    def __init__(self) -> None:
        super().__init__()
        self._additions: list[Control] = []
        self._goals: dict[int, asyncio.Task[None]] = {}
        self._working: dict[str, asyncio.Task[None]] = {}
        self._count, self._takes_tasks, self._is_tainted = 0, True, False

    @entry_point
    async def run(self, request: schema.BacklogRequest) -> RunStatus:
        return await self.shielded(self._main(request))

    @workflow.signal(name="add_task", description=_ADD_TASK)
    def add_task_signal(self, payload: Any = None, *_: Any) -> None:
        self.queue_signal("add_task", payload, self._additions)

    @workflow.update(name="add_task", description=_ADD_TASK)
    async def add_task_update(self, payload: Any = None, *_: Any) -> ControlAnswer:
        return await self.queue_update("add_task", payload, self._additions)

    @add_task_update.validator
    def check_addition(self, payload: Any = None, *_: Any) -> None:
        try:
            schema.read_task(payload)
            if is_cancelled() or not self._takes_tasks:
                raise LoopwrightError("The backlog is ending. Give the task to a new one.")
        except LoopwrightError as error:
            raise ApplicationError(str(error), type=error.failure_type) from None

    async def _main(self, request: schema.BacklogRequest) -> RunStatus:
        if refused := await self.open(request):
            return refused
        self._children, self._run = ChildRuns(self), self.context.run
        ending = await self.supervise(self._work_through())
        assert ending
        self._takes_tasks = False
        if self._goals and not self._is_tainted:  # Workers have cached its spec as a trusted one.
            await learn(self, ending)
        await self._take_additions()
        status = await self.close(ending)
        await self._take_additions()
        return status

    async def _work_through(self) -> Ending:
        await self._take(await call(schema.LIST_TASKS, self._run.key, "list the tasks", self._run.queue))
        try:
            while True:
                await self._run_tasks()
                ending = await call(schema.TALLY_TASKS, self._run.key, "tally the tasks")
                if not self._additions:
                    self._takes_tasks = False
                    return ending
        except (Exception, asyncio.CancelledError):
            for goal in self._working.values():
                goal.cancel()
            await asyncio.gather(*self._working.values(), return_exceptions=True)
            raise

    async def _run_tasks(self) -> None:
        """Start each task once it is ready and there is room, until none is left that can run."""
        pause = _FIRST_LOOK
        while True:
            await self._take_additions()
            await workflow.wait_condition(lambda: bool(self._additions) or not self._is_paused)
            if self._additions:
                continue
            for name in [name for name, goal in self._working.items() if goal.done()]:
                self._working.pop(name).result()
            progress = schema.Progress(run=self._run.key, started=list(self._goals), room=self._room)
            found = await call(schema.NEXT_TASKS, progress, "find the tasks that are ready", self._run.queue)
            for number, ticket in found.tickets.items():
                self._goals[number] = asyncio.create_task(self._work(number, ticket))
                self._working[child_id(self._run, ticket.name)] = self._goals[number]
            if not (self._working or found.watches):
                return
            looks = found.watches or found.is_held_up
            await self._until_change(progress.room - len(found.tickets), pause if looks else None)
            pause = min(1.5 * pause, _SLOWEST_LOOK) if looks else _FIRST_LOOK

    @property
    def _is_paused(self) -> bool:
        return bool(self._inbox) or self.state.supervision.paused  # The inbox may hold a pause.

    @property
    def _room(self) -> int:
        """A task that waits for a person takes no room."""
        waits = self.state.supervision.waits.values()
        asking = {wait.workflow for wait in waits if wait.hold.kind == "approval"}
        return max(self.context.agents_at_once - len(self._working.keys() - asking), 0)

    async def _until_change(self, room: int, seconds: float | None) -> None:
        def has_changed() -> bool:
            has_ended = any(goal.done() for goal in self._working.values())
            return has_ended or bool(self._additions) or (not room and self._room > 0)

        await wait_until(has_changed, seconds, "wait for a goal")

    async def _work(self, number: int, ticket: ChildTask) -> None:
        outcome = await self._children.run_now(ticket, f"task {number}")
        self.add_iterations(outcome.iterations)
        if outcome.status == "error":
            ending = Ending(status=outcome.status, reason=outcome.reason)
            await self._note(schema.Setback(run=self._run.key, number=number, ending=ending))
        self.note("verdict", verdict_line(number, outcome))

    async def _take_additions(self) -> None:
        """A task that comes too late to run is still listed, so that running the backlog again starts it."""
        while self._additions:
            control, supervision = self._additions[0], self.state.supervision
            try:
                task, is_late = schema.read_task(control.payload), not self._takes_tasks
                addition = schema.Addition(run=self._run.key, task=task, known=self._count, is_late=is_late)
                listing = await call(schema.ADD_TASK, addition, "add a task", self._run.queue)
            except (LoopwrightError, FailureError) as error:
                self.note("ignored", f"Ignored `add_task`: {cause_of(error)}", control.delivery)
                self._additions.pop(0).refuse(cause_of(error))
            else:
                self._additions.pop(0).confirm(ControlAnswer(done=listing.said, status=supervision.status))
                await self._take(listing, control)

    async def _take(self, listing: schema.Listing, asked: Control | None = None) -> None:
        self._count, self._is_tainted = listing.count, self._is_tainted or listing.is_tainted
        self.note("control" if asked else "step", listing.said, asked.delivery if asked else None)
        for number, request in listing.to_publish.items() if self._takes_tasks else ():
            try:
                summary = f"task {number}: post to GitHub"
                problems = (await call(PUBLISH_RESULTS, request, summary, self._run.queue)).problems
            except FailureError as error:
                problems = [f"Could not publish. {cause_of(error)}"]
            if problems:
                self.note("warning", f"Task {number}: {problems[0]}")
                await self._note(schema.Setback(run=self._run.key, number=number, unpublished=problems))

    async def _note(self, setback: schema.Setback) -> None:
        await call(schema.NOTE_SETBACK, setback, f"task {setback.number}: note what went wrong")


WORKFLOWS = [BacklogWorkflow]
