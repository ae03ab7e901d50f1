"""The last step of a run that posts to GitHub. Whatever goes wrong here is a warning."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from temporalio import workflow
from temporalio.exceptions import FailureError

from loopwright.activities.publishing import Publishing
from loopwright.domain.base import format_duration
from loopwright.domain.posts import Publish
from loopwright.domain.publishing import TRIES, Published
from loopwright.domain.status import Ending
from loopwright.workflows.calls import call, cause_of

if TYPE_CHECKING:
    from loopwright.workflows.root import Root


async def post_results(root: Root, ending: Ending) -> None:
    run, status, published = root.state.opened.run, root.state.status, Published()
    root.note("step", "publish")
    for attempt in range(1, TRIES + 1):
        if _is_cancelled():
            break
        request = Publish(run=run.key, ending=ending, attempt=attempt)
        try:
            await root.record()  # the receipt is read from the record
            published = await call(Publishing.publish_results, request, "post to GitHub", run.queue)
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
