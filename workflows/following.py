"""The Follow workflow, which looks at a pull request until it is merged or closed, or a bound is reached.

It is not a run, and its state is one row, so it sleeps between looks without keeping a worker busy. Each
round that it starts is a root Goal.
"""

import asyncio
from typing import Any

from temporalio import workflow

from loopwright.features.following.schema import workflow as schema
from loopwright.features.following.schema.follower import Following
from loopwright.workflows.runtime.calls import INPUT_ERRORS, call, is_cancelled
from loopwright.workflows.runtime.timers import wait_until

_LONGEST_HISTORY = 500


@workflow.defn(name=schema.FOLLOW_WORKFLOW, failure_exception_types=INPUT_ERRORS)
class FollowWorkflow:
    """All that it knows is in the store, so continuing as new and a reset lose nothing."""

    def __init__(self) -> None:
        self._woken = False

    @workflow.signal(name=schema.WAKE, description="Look at the pull request now.")
    def on_wake(self, *_: Any) -> None:
        self._woken = True

    @workflow.run
    async def run(self, request: schema.FollowInput) -> Following:
        following = asyncio.create_task(self._follow(request))
        try:
            return await asyncio.shield(following)
        except asyncio.CancelledError:  # It has yet to stop its round, and to say that it has stopped.
            return await following

    async def _follow(self, request: schema.FollowInput) -> Following:
        while True:
            look = schema.LookInput(key=request.key, woken=self._woken, cancelled=is_cancelled())
            self._woken = False
            seen = await call(schema.LOOK_AT_PULL_REQUEST, look, "look at the pull request")
            workflow.set_current_details(seen.details)
            if seen.ended:
                return seen.ended
            await self._pause(seen, look.cancelled)
            if workflow.info().get_current_history_length() > _LONGEST_HISTORY and not is_cancelled():
                workflow.continue_as_new(request)

    async def _pause(self, seen: schema.LookResult, was_cancelled: bool) -> None:
        began = workflow.now()
        await wait_until(lambda: self._woken or is_cancelled() != was_cancelled, seen.wait, "wait for news")
        # One push sets off a burst of webhooks, and one look serves them all.
        if self._woken and (rest := seen.least_wait - (workflow.now() - began).total_seconds()) > 0:
            await workflow.sleep(rest, summary="let more news arrive")


WORKFLOWS = [FollowWorkflow]
