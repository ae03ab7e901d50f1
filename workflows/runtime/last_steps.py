"""The last step of a run that posts to GitHub. Whatever goes wrong here is a warning."""

from __future__ import annotations

import contextlib
from typing import cast

from temporalio import workflow
from temporalio.exceptions import FailureError

from loopwright.activities.memory.upkeep import UpkeepActivities
from loopwright.activities.publishing import PublishActivities
from loopwright.activities.verify.screenshots import ScreenshotActivities
from loopwright.domain.common.base import format_duration
from loopwright.domain.runs.status import Ending
from loopwright.features.memory.schema.distill import (
    DistillTask,
)
from loopwright.features.publishing.schema.posts import TRIES, Published
from loopwright.features.publishing.schema.workflow import PublishInput
from loopwright.workflows.memory import DistillWorkflow
from loopwright.workflows.runtime.calls import call, cause_of, child
from loopwright.workflows.runtime.run import RunWorkflow


async def post_results(root: RunWorkflow, ending: Ending) -> None:
    run, status, published = root.state.opened.run, root.state.status, Published()
    root.note("step", "publish")
    for attempt in range(1, TRIES + 1):
        if _is_cancelled():
            break
        request = PublishInput(run=run.key, ending=ending, attempt=attempt)
        try:
            await root.record()  # the receipt is read from the record
            published = await call(PublishActivities.publish_results, request, "post to GitHub", run.queue)
        except FailureError as error:
            published = Published(problems=[f"Could not publish. {cause_of(error)}"])
        status.published += [post for post in published.posts if post not in status.published]
        if not (wait := published.retry_after):
            break
        root.note("step", f"publish again in {format_duration(wait)}: {published.problems[-1]}")
        await root.record()
        with contextlib.suppress(TimeoutError):
            await workflow.wait_condition(_is_cancelled, timeout=wait, timeout_summary="wait to post again")
    status.pull_request = next((post.url for post in status.published if post.kind == "pull_request"), None)
    for problem in published.problems:
        root.note("warning", problem)


def _is_cancelled() -> bool:
    return workflow.cancellation_reason() is not None


async def learn(root: RunWorkflow, ending: Ending) -> None:
    """The last step of a run. Whatever goes wrong here is a warning: the result is already decided."""
    state, opened = root.state, root.state.opened
    if not opened.learn:
        return
    status = state.status
    task = DistillTask(
        opened=opened, commit=status.commit or opened.run.base, branch=status.branch, ending=ending
    )
    root.note("step", "distill")
    try:
        await root.record()
        await call(UpkeepActivities.note_session, task, "note the run in memory", opened.run.queue)
        if opened.scenes and ending.succeeded:
            await call(
                ScreenshotActivities.accept_screenshots, opened.run.key, "keep screenshots", opened.run.queue
            )
    except FailureError as error:
        root.note("warning", f"Could not write to memory: {cause_of(error)}")
        return
    if status.iterations and ending.status != "cancelled" and not state.supervision.paused:
        state.supervision.allow(min(opened.distill_timeout, opened.limits.timeout))
        outcome = await root.supervise(_as_child(task))
        if outcome and outcome.status != "completed":
            root.note("warning", f"Distilling ended as {outcome.status}. {outcome.reason}")


async def _as_child(task: DistillTask) -> Ending:
    return cast(
        Ending, await child(DistillWorkflow.run, task, task.opened.run, task.name, "distill into memory")
    )


async def distill_now(root: RunWorkflow, name: str) -> Ending:
    """Learn from the run so far, in the middle of it."""
    status, opened = root.state.status, root.state.opened
    so_far = Ending(status="completed", reason="It is still going on.")
    if not opened.learn:
        return Ending(status="completed", reason="Learning is off.")
    task = DistillTask(
        opened=opened, name=name, commit=status.commit or opened.run.base, branch=status.branch, ending=so_far
    )
    return await distill(task)


async def distill(task: DistillTask) -> Ending:
    try:
        return await _as_child(task)
    except FailureError as error:
        return Ending(status="error", reason=cause_of(error))
