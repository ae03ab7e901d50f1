"""The Backlog workflow. Each task is a goal of its own, with its own branch and its share of the budget."""

import asyncio

from temporalio import workflow

from loopwright.domain.common.text import plural
from loopwright.domain.runs.schema import ChildTask
from loopwright.domain.runs.status import Ending, RunStatus
from loopwright.features.backlog import logic
from loopwright.features.backlog.schema import workflow as schema
from loopwright.workflows.runtime.calls import INPUT_ERRORS, call, together
from loopwright.workflows.runtime.children import ChildRuns
from loopwright.workflows.runtime.last_steps import learn
from loopwright.workflows.runtime.run import RunWorkflow
from loopwright.workflows.runtime.starting import entry_point


@workflow.defn(name=schema.BacklogRequest.workflow, failure_exception_types=INPUT_ERRORS)
class BacklogWorkflow(RunWorkflow):
    @entry_point
    async def run(self, request: schema.BacklogRequest) -> RunStatus:
        return await self.run_once(request, lambda: self._work_through(request.prerequisites()), learn)

    async def _work_through(self, prerequisites: dict[int, list[int]]) -> Ending:
        self._children, self._run = ChildRuns(self), self.context.run
        self._endings = {number: asyncio.Future[Ending]() for number in prerequisites}
        self.note("step", f"work on {plural(len(prerequisites), 'task')}")
        briefed = await call(schema.BRIEF_TASKS, self._run.key, "brief the tasks")
        works = (self._work(n, ticket, prerequisites[n]) for n, ticket in enumerate(briefed.tickets, 1))
        return logic.backlog_ending(await together(works))

    async def _work(self, number: int, ticket: ChildTask, after: list[int]) -> Ending:
        start = await self._start_after(after)
        if isinstance(start, Ending):
            ending = start
        else:
            ticket.commit = start
            ending = outcome = await self._children.run(ticket, f"task {number}")
            self.add_iterations(outcome.iterations)
        if isinstance(start, Ending) or ending.status == "error":
            why = Ending(status=ending.status, reason=ending.reason)
            unstarted = schema.UnstartedTask(run=self._run.key, number=number, ending=why)
            await call(schema.NOTE_UNSTARTED, unstarted, f"task {number}: note why it did not run")
        self.note("verdict", logic.verdict_line(number, ending))
        self._endings[number].set_result(ending)
        return ending

    async def _start_after(self, after: list[int]) -> str | Ending:
        """Wait for these tasks. Return the merge of their results, or the ending of one that needs them."""
        for number in after:
            # Several tasks may wait for this one, and cancelling one waiter must not cancel its future.
            if not (ending := await asyncio.shield(self._endings[number])).succeeded:
                return logic.held_up_by(number, ending)
        if not after:
            return self._run.base
        needed = schema.Prerequisites(run=self._run.key, tasks=after)
        joined = await call(schema.JOIN_TASKS, needed, "merge what a task comes after", self._run.queue)
        return logic.held_up_by_conflicts(joined.conflicts) if joined.conflicts else joined.commit


WORKFLOWS = [BacklogWorkflow]
