"""A root run's children, within the limits of the whole tree."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from temporalio.exceptions import ChildWorkflowError

from loopwright.activities.runtime.workspaces import WorkspaceActivities
from loopwright.domain.common.base import Ref
from loopwright.domain.runs.context import Run
from loopwright.domain.runs.schema import (
    AdoptInput,
    ChildInput,
    ChildResult,
    ChildTask,
    CommandInput,
    MergeInput,
    MergeResult,
)
from loopwright.domain.runs.status import RunStatus
from loopwright.workflows.runtime.calls import call, cause_of, child_id, child_run, temporary_worktree
from loopwright.workflows.runtime.run import RunWorkflow


class ChildRuns:
    """Only a root starts work side by side, and nothing that holds a slot waits for one: no deadlock."""

    def __init__(self, root: RunWorkflow) -> None:
        self._root, self._run = root, root.state.opened.run
        self._slots = asyncio.Semaphore(root.state.opened.agents_at_once)

    @contextlib.asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        async with self._slots:
            await self._root.unpaused()
            yield

    async def run(self, ticket: ChildTask, summary: str) -> ChildResult:
        state, work = self._root.state, ChildInput(parent=self._run, ticket=ticket)
        async with self.slot():
            state.children += 1
            if state.children > state.opened.max_agents:
                reason = f"It needs more than {state.opened.max_agents} agents. Raise `max_agents`."
                return ChildResult(
                    key=work.key, id=child_id(self._run, ticket.name), status="error", reason=reason
                )
            return await run_child(self._run, ticket, summary)

    async def command(self, name: str, command: Ref, commit: str, summary: str) -> Ref:
        """Run a stored command in a throwaway worktree. Returns its stored `CommandResult`."""
        async with self.slot(), temporary_worktree(self._run, name, commit) as workspace:
            request = CommandInput(workspace=workspace, command=command)
            return (await call(WorkspaceActivities.run_command, request, summary, workspace.queue)).result

    async def merge(self, into: str, commit: str, label: str) -> MergeResult:
        request = MergeInput(run=self._run.key, into=into, commit=commit, label=label)
        return await call(WorkspaceActivities.merge, request, f"merge {label}", self._run.queue)

    async def adopt(self, commit: str | None, evidence_of: ChildResult | None = None) -> None:
        """Make a commit the run's result and its branch, and a child's evidence and answer its own."""
        state = self._root.state
        request = AdoptInput(
            run=self._run, commit=commit, evidence_of=evidence_of.key if evidence_of else None
        )
        adopted = await call(
            WorkspaceActivities.adopt, request, "update the branch", self._run.queue, cleanup=True
        )
        if adopted.branch:
            state.status.commit, state.status.branch = commit, adopted.branch
        if evidence_of:
            state.baseline, state.evidence, state.submission = (
                adopted.baseline,
                adopted.evidence,
                adopted.submission,
            )


async def run_child(run: Run, ticket: ChildTask, summary: str) -> ChildResult:
    """Run one child. Its failure is its outcome."""
    work = ChildInput(parent=run, ticket=ticket)
    try:
        status = await child_run(ticket.kind.title(), work, run, ticket.name, summary)
    except ChildWorkflowError as error:
        status = RunStatus(id=child_id(run, ticket.name), status="error", reason=cause_of(error))
    return ChildResult(key=work.key, **status.model_dump(include=set(ChildResult.model_fields)))
