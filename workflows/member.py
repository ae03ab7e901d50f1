"""What any workflow in a run's tree can do: wait until the root lets it go on."""

import asyncio
import contextlib
from typing import Any

from pydantic import ValidationError
from temporalio import workflow
from temporalio.exceptions import FailureError

from loopwright.domain.control import Hold, Wait, Wake
from loopwright.domain.runs import Run


class Member:
    def __init__(self) -> None:
        self._wakes: dict[str, Wake] = {}

    @workflow.signal(name="_wake", description="Only for the run's own workflows.")
    def woken(self, payload: Any = None, *_: Any) -> None:
        with contextlib.suppress(ValidationError):
            wake = Wake.model_validate(payload)
            self._wakes[wake.id] = wake

    async def hold(self, run: Run, hold: Hold) -> Wake:
        """Tell the root why, so that it can show it and stop the clock. Nothing polls meanwhile."""
        wait = Wait(id=workflow.uuid4().hex[:6], workflow=workflow.info().workflow_id, hold=hold)
        try:
            await self._tell_root(run, wait)
            await workflow.wait_condition(lambda: wait.id in self._wakes)
        except asyncio.CancelledError:
            with contextlib.suppress(FailureError):  # the root may be gone
                await self._tell_root(run, wait.model_copy(update={"withdrawn": True}))
            raise
        return self._wakes.pop(wait.id)

    async def _tell_root(self, run: Run, wait: Wait) -> None:
        await workflow.get_external_workflow_handle(run.root_id).signal("_wait", wait)
