"""Interceptors that redact Temporal's summaries, name outages, and keep a host off a run that has moved.

An activity notes its run's placement as it begins. Once that has changed, its writes and its pushes of a
branch fail, so a host that comes back cannot undo the work of the one that took over.
"""

import asyncio
import contextlib
import logging
from collections import defaultdict
from typing import Any

from temporalio import activity, worker, workflow
from temporalio.exceptions import ApplicationError

from loopwright.activities.runtime.defining import as_failure
from loopwright.activities.runtime.effects import Effects
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.store.database import Store
from loopwright.adapters.store.hosts import CURRENT_PLACEMENT
from loopwright.domain.common.errors import LoopwrightError, Moved, Unavailable
from loopwright.domain.common.names import ACTIVITY_PREFIX
from loopwright.telemetry.logs import run_of

logger = logging.getLogger(__name__)


class RedactSummaries(worker.Interceptor):
    def workflow_interceptor_class(self, input: worker.WorkflowInterceptorClassInput) -> type["_Inbound"]:
        return _Inbound


class _Inbound(worker.WorkflowInboundInterceptor):
    def init(self, outbound: worker.WorkflowOutboundInterceptor) -> None:
        super().init(_Outbound(outbound))


class _Outbound(worker.WorkflowOutboundInterceptor):
    def start_activity(self, input: worker.StartActivityInput) -> workflow.ActivityHandle[Any]:
        if _is_ours():
            input.summary = input.activity.removeprefix(ACTIVITY_PREFIX).replace("_", " ")
        return super().start_activity(input)

    async def start_child_workflow(
        self, input: worker.StartChildWorkflowInput
    ) -> workflow.ChildWorkflowHandle[Any, Any]:
        if _is_ours():
            input.static_summary = input.workflow
        return await super().start_child_workflow(input)


def _is_ours() -> bool:
    """The plugin shares a worker with the user's own workflows, which keep their summaries."""
    return type(workflow.instance()).__module__.startswith("loopwright.")


class NameOutages(worker.Interceptor):
    """Puts the outage that a step waits for into its run's status, and logs its start and its end."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._failing: set[tuple[str, str]] = set()

    def intercept_activity(self, next: worker.ActivityInboundInterceptor) -> "_Named":
        return _Named(next, self)

    async def note(self, cause: str) -> None:
        """Note how the current activity ended. An empty cause means that it succeeded."""
        info = activity.info()
        step = (info.workflow_id or "", info.activity_type)
        if not (cause or step in self._failing):
            return
        if (step in self._failing) != bool(cause):
            logger.warning("%s", f"Waiting for this to pass: {cause}" if cause else "The outage is over")
            self._failing ^= {step}
        with contextlib.suppress(Unavailable):  # If the store is what is away, reading a status says so.
            await self._store.note_outage(run_of(step[0]), cause)


class _Named(worker.ActivityInboundInterceptor):
    def __init__(self, next: worker.ActivityInboundInterceptor, outages: NameOutages) -> None:
        super().__init__(next)
        self._outages = outages

    async def execute_activity(self, input: worker.ExecuteActivityInput) -> Any:
        try:
            result = await super().execute_activity(input)
        except ApplicationError as error:
            if error.type == Unavailable.failure_type:
                await self._outages.note(error.message)
            raise
        await self._outages.note("")
        return result


class Fencing(worker.Interceptor):
    def __init__(self, store: Store, queue: str, effects: Effects, worktrees: Worktrees) -> None:
        self._store, self._queue, self._effects, self._worktrees = store, queue, effects, worktrees
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def intercept_activity(self, next: worker.ActivityInboundInterceptor) -> "_Fenced":
        return _Fenced(next, self)

    async def hold(self, run: str) -> None:
        """Fail unless this host holds the run. If it moved here, drop its stale worktrees."""
        placed = await self._store.placement(run)
        if not placed or placed.queue != self._queue:
            raise Moved("The run has moved.")
        CURRENT_PLACEMENT.set((run, placed))
        if placed.epoch:
            async with self._locks[run]:
                await self._worktrees.arrive(run, placed.epoch, self._effects.stop)


class _Fenced(worker.ActivityInboundInterceptor):
    def __init__(self, next: worker.ActivityInboundInterceptor, fencing: Fencing) -> None:
        super().__init__(next)
        self._fencing = fencing

    async def execute_activity(self, input: worker.ExecuteActivityInput) -> Any:
        run, movable, _ = activity.info().activity_id.partition("/")
        if movable:
            try:
                await self._fencing.hold(run)
            except LoopwrightError as error:
                raise as_failure(error) from None
        return await super().execute_activity(input)
