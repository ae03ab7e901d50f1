"""A run's last steps: learning from it, and posting it. A fault here changes no status."""

from __future__ import annotations

from typing import TYPE_CHECKING

from temporalio.exceptions import FailureError

from loopwright.domain.common.base import format_duration
from loopwright.domain.runs.status import Ending
from loopwright.domain.workspace.obstacles import CANNOT_PASS
from loopwright.features.memory.schema import distill as schema
from loopwright.features.publishing.schema.posts import TRIES, Published
from loopwright.features.publishing.schema.workflow import PUBLISH_RESULTS, PublishInput
from loopwright.workflows.runtime.calls import call, cause_of, child, is_cancelled
from loopwright.workflows.runtime.timers import wait_until

if TYPE_CHECKING:
    from loopwright.workflows.runtime.run import RunWorkflow


async def post_results(root: RunWorkflow, ending: Ending) -> Ending:
    """Return the ending, with what could not be posted."""
    run, published = root.context.run, Published(problems=["Could not publish. A person cancelled the run."])
    root.note("step", "publish")
    for attempt in range(1, TRIES + 1):
        if is_cancelled():
            break
        request = PublishInput(run=run.key, ending=ending, attempt=attempt)
        try:
            await root.record()  # The receipt is read from the record.
            published = await call(PUBLISH_RESULTS, request, "post to GitHub", run.queue)
        except FailureError as error:
            published = Published(problems=[f"Could not publish. {cause_of(error)}"])
        root.add_posts(published.posts)
        if not (wait := published.retry_after):
            break
        root.note("step", f"publish again in {format_duration(wait)}: {published.problems[-1]}")
        await root.record()
        await wait_until(is_cancelled, wait, "wait to post again")
    for problem in published.problems:
        root.note("warning", problem)
    ending = Ending(status=ending.status, reason=f"{ending.reason} {published.remark}".strip())
    return ending.after_publishing(published.problems)


async def learn(root: RunWorkflow, ending: Ending) -> None:
    """Note the ended run in memory, and distill it if there is anything to learn."""
    state, context, status = root.state, root.context, root.state.status
    is_the_environments_fault = not ending.succeeded and CANNOT_PASS in ending.reason
    if not context.learn or root.gave_up_on or is_the_environments_fault:
        return
    task = _distill_task(root, "distill", ending)
    root.note("step", "distill")
    try:
        await root.record()
        is_all = await call(schema.NOTE_SESSION, task, "note the run in memory", context.run.queue)
        if context.scenes and ending.succeeded:
            await call(schema.ACCEPT_SCREENSHOTS, context.run.key, "keep screenshots", context.run.queue)
    except FailureError as error:
        root.note("warning", f"Could not write to memory: {cause_of(error)}")
        return
    is_held_up = state.supervision.paused or (ending.status == "timed_out" and state.supervision.retrying)
    if status.iterations and ending.status != "cancelled" and not (is_held_up or is_all):
        seconds = min(context.distill_timeout, context.limits.timeout)
        outcome = await root.supervise_for(seconds, _as_child(task))
        if outcome and outcome.status != "completed":
            root.note("warning", f"Distilling ended as {outcome.status}. {outcome.reason}")


def _distill_task(root: RunWorkflow, name: str, ending: Ending) -> schema.DistillTask:
    status, context = root.state.status, root.context
    commit = status.commit or context.run.base
    return schema.DistillTask(opened=context, name=name, commit=commit, branch=status.branch, ending=ending)


async def _as_child(task: schema.DistillTask) -> Ending:
    run = task.opened.run
    return await child(schema.DistillRequest.workflow, task, Ending, run, task.name, "distill into memory")


async def distill_now(root: RunWorkflow, name: str) -> Ending:
    """Learn from a run that is still going on."""
    if not root.context.learn:
        return Ending(status="completed", reason="Learning is off.")
    so_far = Ending(status="completed", reason="It is still going on.")
    return await distill(_distill_task(root, name, so_far))


async def distill(task: schema.DistillTask) -> Ending:
    try:
        return await _as_child(task)
    except FailureError as error:
        return Ending(status="error", reason=cause_of(error))
