"""What a run does once its ending is known: learn from it, and post it. A fault here is only a warning."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from temporalio import workflow
from temporalio.exceptions import FailureError

from loopwright.domain.common.base import format_duration
from loopwright.domain.runs.status import Ending
from loopwright.features.memory.schema.distill import (
    ACCEPT_SCREENSHOTS,
    NOTE_SESSION,
    DistillRequest,
    DistillTask,
)
from loopwright.features.publishing.schema.posts import TRIES, Published
from loopwright.features.publishing.schema.workflow import PUBLISH_RESULTS, PublishInput
from loopwright.workflows.runtime.calls import call, cause_of, child

if TYPE_CHECKING:
    from loopwright.workflows.runtime.run import RunWorkflow


async def post_results(root: RunWorkflow, ending: Ending) -> None:
    run, published = root.context.run, Published()
    root.note("step", "publish")
    for attempt in range(1, TRIES + 1):
        if _is_cancelled():
            break
        request = PublishInput(run=run.key, ending=ending, attempt=attempt)
        try:
            await root.record()  # the receipt is read from the record
            published = await call(PUBLISH_RESULTS, request, "post to GitHub", run.queue)
        except FailureError as error:
            published = Published(problems=[f"Could not publish. {cause_of(error)}"])
        root.add_posts(published.posts)
        if not (wait := published.retry_after):
            break
        root.note("step", f"publish again in {format_duration(wait)}: {published.problems[-1]}")
        await root.record()
        with contextlib.suppress(TimeoutError):
            await workflow.wait_condition(_is_cancelled, timeout=wait, timeout_summary="wait to post again")
    for problem in published.problems:
        root.note("warning", problem)


def _is_cancelled() -> bool:
    return workflow.cancellation_reason() is not None


async def learn(root: RunWorkflow, ending: Ending) -> None:
    """The last step of a run. Whatever goes wrong here is a warning: the result is already decided."""
    state, context = root.state, root.context
    if not context.learn:
        return
    status = state.status
    task = DistillTask(
        opened=context, commit=status.commit or context.run.base, branch=status.branch, ending=ending
    )
    root.note("step", "distill")
    try:
        await root.record()
        await call(NOTE_SESSION, task, "note the run in memory", context.run.queue)
        if context.scenes and ending.succeeded:
            await call(ACCEPT_SCREENSHOTS, context.run.key, "keep screenshots", context.run.queue)
    except FailureError as error:
        root.note("warning", f"Could not write to memory: {cause_of(error)}")
        return
    if status.iterations and ending.status != "cancelled" and not state.supervision.paused:
        outcome = await root.supervise_for(
            min(context.distill_timeout, context.limits.timeout), _as_child(task)
        )
        if outcome and outcome.status != "completed":
            root.note("warning", f"Distilling ended as {outcome.status}. {outcome.reason}")


async def _as_child(task: DistillTask) -> Ending:
    return await child(
        DistillRequest.workflow, task, Ending, task.opened.run, task.name, "distill into memory"
    )


async def distill_now(root: RunWorkflow, name: str) -> Ending:
    """Learn from the run so far, in the middle of it."""
    status, context = root.state.status, root.context
    so_far = Ending(status="completed", reason="It is still going on.")
    if not context.learn:
        return Ending(status="completed", reason="Learning is off.")
    task = DistillTask(
        opened=context,
        name=name,
        commit=status.commit or context.run.base,
        branch=status.branch,
        ending=so_far,
    )
    return await distill(task)


async def distill(task: DistillTask) -> Ending:
    try:
        return await _as_child(task)
    except FailureError as error:
        return Ending(status="error", reason=cause_of(error))
