"""The step that turns a run's drafts into the commits of its result. A fault here changes no status.

A draft is a commit that the harness makes as work goes on, so that a crash loses little. The owner should
merge one commit in their own style, so an activity rewrites the drafts at the end. If the maker gave no
message, a cheap model writes one, and the activity runs again.
"""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from temporalio.exceptions import FailureError

from loopwright.domain.agent.schema import AgentResult, Prompt
from loopwright.domain.agent.task import AgentTask
from loopwright.domain.common.base import Ref
from loopwright.domain.runs import schema
from loopwright.domain.runs.requests import AgentRequest
from loopwright.domain.runs.status import Ending
from loopwright.workflows.runtime.calls import call, cause_of, child, is_cancelled

if TYPE_CHECKING:
    from loopwright.workflows.runtime.run import RunWorkflow

_DESCRIBER_SECONDS = 60.0


async def finish(root: RunWorkflow, ending: Ending) -> None:
    """If work is unsaved, the run's host finishes it once the run has ended."""
    state, status, run = root.state, root.state.status, root.context.run
    if not (root.context.finishes and status.commit) or status.commit == run.base:
        return
    is_as_found = status.branch and status.commit == root.context.start.commit and root.context.start.branch
    if root.gave_up_on or state.unsaved or (is_as_found and not ending.succeeded):
        return
    work = schema.Unfinished(
        id=run.id,
        commit=status.commit,
        branch=status.branch,
        stages=status.stages,
        status=ending.status,
        evidence=state.evidence,
    )
    may_ask = not (is_cancelled() or state.supervision.paused or state.supervision.retrying)
    request = schema.FinishInput(run=run.key, work=work, may_ask=may_ask)
    try:
        done = await call(schema.FINISH, request, "finish the commit", run.queue, cleanup=True)
        if done.unwritten:
            request.may_ask = False
            await root.supervise_for(_DESCRIBER_SECONDS, _write(root, done.unwritten, request.written))
            done = await call(schema.FINISH, request, "finish the commit", run.queue, cleanup=True)
    except FailureError as error:
        state.unsaved = True
        if not root.gave_up_on:
            root.note("warning", f"Could not finish the commit: {cause_of(error)}")
        return
    root.set_result(done.commit, done.branch)
    for number, stage in enumerate(done.stages, 1):
        root.set_stage(number, stage)


async def _write(root: RunWorkflow, diffs: dict[str, Ref], written: dict[str, Ref]) -> Ending:
    """Add each message to `written` as it comes, so that a time-out loses none."""
    context, run = root.context, root.context.run
    for number, (draft, diff) in enumerate(diffs.items(), 1):
        name, opening = f"message-{number}", Prompt(template="describe", texts={"diff": diff})
        task = AgentTask.new(context, name, "describer", run.workspace(name, draft), opening)
        task.max_turns = 1
        with contextlib.suppress(FailureError):
            said = await child(
                AgentRequest.workflow, task, AgentResult, run, name, "write the commit message"
            )
            if said.output:
                written[draft] = said.output
    return Ending(status="completed", reason="")
