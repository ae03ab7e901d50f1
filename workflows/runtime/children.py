"""Starts a root run's children, within the limits of the whole tree.

A parent hands over a `ChildTask`, which only refers to a request in the store, so the history stays small.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from temporalio.exceptions import ChildWorkflowError

from loopwright.domain.common.base import Ref
from loopwright.domain.common.text import one_line
from loopwright.domain.runs import schema
from loopwright.domain.runs.context import PendingMerge, Run
from loopwright.domain.runs.requests import request_types
from loopwright.domain.runs.status import Ending, RunStatus
from loopwright.workflows.runtime.calls import call, cause_of, child, child_id, temporary_worktree
from loopwright.workflows.runtime.run import RunWorkflow


class ChildRuns:
    """Only a root starts parallel work, and no holder of a slot waits for one, so this cannot deadlock."""

    def __init__(self, root: RunWorkflow) -> None:
        self._root, self._run = root, root.context.run
        self._slots = asyncio.Semaphore(root.context.agents_at_once)

    @contextlib.asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        async with self._slots:
            await self._root.unpaused()
            yield

    async def run(self, task: schema.ChildTask, summary: str) -> schema.ChildResult:
        async with self.slot():
            return await self.run_now(task, summary)

    async def run_now(self, task: schema.ChildTask, summary: str) -> schema.ChildResult:
        """Take no slot, for a root that counts its own."""
        if self._root.admit_child():
            return await run_child(self._run, task, summary)
        reason = f"It needs more than {self._root.context.max_agents} agents. Raise `max_agents`."
        key, run_id = schema.child_key(self._run.key, task.name), child_id(self._run, task.name)
        return schema.ChildResult(key=key, id=run_id, status="error", reason=reason)

    async def command(self, name: str, command: Ref, commit: str, summary: str) -> Ref:
        """Run a stored command in a temporary worktree, and return its stored `CommandResult`."""
        async with self.slot(), temporary_worktree(self._run, name, commit) as workspace:
            request = schema.CommandInput(workspace=workspace, command=command)
            return (await call(schema.RUN_COMMAND, request, summary, workspace.queue)).result

    async def merge(self, into: str, commit: str, label: str) -> schema.MergeResult:
        request = schema.MergeInput(run=self._run.key, into=into, commit=commit, label=label)
        return await call(schema.MERGE, request, f"merge {label}", self._run.queue)

    async def merge_and_resolve(
        self, into: str, merge: PendingMerge, name: str, plan: Ref | None = None
    ) -> str | Ending:
        """Merge, and give any conflicts to a goal. Return the commit, or the ending if that goal fails."""
        merged = await self.merge(merge.into or into, merge.commit, merge.label)
        if not merged.conflicts:
            return merged.commit
        conflict = schema.Conflict(run=self._run.key, plan=plan, piece=merge.label, files=merged.conflicts)
        request = await call(schema.ASK_TO_RESOLVE, conflict, f"describe the conflicts of {merge.label}")
        task = schema.ChildTask(
            name=f"merge-{name}", kind="goal", request=request, phase=schema.CONFLICTS, commit=merged.commit
        )
        files = one_line(", ".join(merged.conflicts), 300)
        if not plan:  # A fan-out's released histories have no such note.
            self._root.note("step", f"resolve the conflicts of {merge.label} in {files}")
        resolved = await self.run(task, f"resolve the conflicts of {merge.label}")
        if resolved.succeeded:
            if not plan:
                self._root.note(
                    "warning", f"{resolved.id} resolved conflicts in {files}. Look at those files."
                )
            return resolved.commit or merged.commit
        reason = f"The conflicts of {merge.label} in {files} were not resolved. {resolved.reason}"
        return Ending(status=resolved.status, reason=reason)

    async def merge_pending(self) -> str | Ending:
        """Make the merges that were left when the run opened, as `merge_and_resolve` does."""
        commit = self._root.context.start.commit
        for number, merge in enumerate(self._root.context.merges, 1):
            merged = await self.merge_and_resolve(commit, merge, str(number))
            if isinstance(merged, Ending):
                return merged
            commit = merged
        return commit

    async def adopt(self, commit: str | None, evidence_of: schema.ChildResult | None = None) -> None:
        """Make a commit the run's result and branch, and take over a child's evidence and answer."""
        key = evidence_of.key if evidence_of else None
        request = schema.AdoptInput(run=self._run, commit=commit, evidence_of=key)
        with self._root.saving(commit):
            adopted = await call(schema.ADOPT, request, "update the branch", self._run.queue, cleanup=True)
        self._root.take_adopted(commit, adopted, with_evidence=bool(evidence_of))


async def run_child(run: Run, task: schema.ChildTask, summary: str) -> schema.ChildResult:
    """Run one child, and return a failure as its result."""
    work = schema.ChildInput(parent=run, ticket=task)
    try:
        status = await child(request_types()[task.kind].workflow, work, RunStatus, run, task.name, summary)
    except ChildWorkflowError as error:
        status = RunStatus(id=child_id(run, task.name), status="error", reason=cause_of(error))
    return schema.ChildResult(key=work.key, **status.model_dump(include=set(schema.ChildResult.model_fields)))
