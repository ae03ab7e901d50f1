"""A host works for a run only while it holds it, and never on files from an earlier stay."""

import asyncio
from collections import defaultdict
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from loopwright.activities.effects import Effects
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.store.database import Store
from loopwright.adapters.store.hosts import HOLDING
from loopwright.domain.errors import Moved


class Fencing(Interceptor):
    def __init__(self, store: Store, queue: str, effects: Effects, worktrees: Worktrees) -> None:
        self._store, self._queue, self._effects, self._worktrees = store, queue, effects, worktrees
        self._arriving: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Fenced(next, self)

    async def hold(self, run: str) -> None:
        placed = await self._store.read(lambda tx: tx.hosts.placement(run))
        if not placed or placed.queue != self._queue:
            raise ApplicationError("The run has moved.", type=Moved.__name__, non_retryable=True)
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
