"""A host works for a run only while it holds it, and never on files from an earlier stay."""

import asyncio
from collections import defaultdict
from typing import Any

from temporalio import activity, workflow
from temporalio.exceptions import ApplicationError
from temporalio.worker import (
    ActivityInboundInterceptor,
    ExecuteActivityInput,
    Interceptor,
    StartActivityInput,
    StartChildWorkflowInput,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
    WorkflowOutboundInterceptor,
)

from loopwright.activities.runtime.effects import Effects
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.store.database import Store
from loopwright.adapters.store.hosts import HOLDING
from loopwright.domain.common.errors import Moved
from loopwright.domain.common.names import ACTIVITY_PREFIX


class RedactSummaries(Interceptor):
    def workflow_interceptor_class(
        self, input: WorkflowInterceptorClassInput
    ) -> type[WorkflowInboundInterceptor]:
        return _Inbound


class _Inbound(WorkflowInboundInterceptor):
    def init(self, outbound: WorkflowOutboundInterceptor) -> None:
        super().init(_Outbound(outbound))


class _Outbound(WorkflowOutboundInterceptor):
    def start_activity(self, input: StartActivityInput) -> workflow.ActivityHandle[Any]:
        if _is_ours():
            input.summary = input.activity.removeprefix(ACTIVITY_PREFIX).replace("_", " ")
        return super().start_activity(input)

    async def start_child_workflow(
        self, input: StartChildWorkflowInput
    ) -> workflow.ChildWorkflowHandle[Any, Any]:
        if _is_ours():
            input.static_summary = input.workflow
        return await super().start_child_workflow(input)


def _is_ours() -> bool:
    """The plugin shares a worker with the user's own workflows, which keep their summaries."""
    return type(workflow.instance()).__module__.startswith("loopwright.")


class Fencing(Interceptor):
    def __init__(self, store: Store, queue: str, effects: Effects, worktrees: Worktrees) -> None:
        self._store, self._queue, self._effects, self._worktrees = store, queue, effects, worktrees
        self._arriving: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Fenced(next, self)

    async def hold(self, run: str) -> None:
        placed = await self._store.placement(run)
        if not placed or placed.queue != self._queue:
            raise ApplicationError("The run has moved.", type=Moved.failure_type, non_retryable=True)
        HOLDING.set((run, placed))
        if placed.epoch:
            async with self._arriving[run]:
                await self._worktrees.arrive(run, placed.epoch, self._effects.stop)


class _Fenced(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, fencing: Fencing) -> None:
        super().__init__(next)
        self._fencing = fencing

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        run, movable, _ = activity.info().activity_id.partition("/")
        if movable:
            await self._fencing.hold(run)
        return await super().execute_activity(input)
