"""Makes model calls and commands happen once, though Temporal runs an activity at least once.

Each is claimed under a key that a retry keeps, and runs as a job of the worker. A retried activity gets the
stored result, or joins the running job. The result, its transcript entry and its charge are written in one
transaction, so a crash leaves all of them or none.

A job that a dead worker had begun is told so. A model call is then made again. A maker's command is not,
since it may have done part of its work, and the model is told that it was interrupted.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar

from pydantic import BaseModel
from temporalio import activity

from loopwright.adapters.store.database import Store, Tx
from loopwright.domain.common.errors import Unavailable

R = TypeVar("R", bound=BaseModel)
P = ParamSpec("P")

_STORE_RETRY_SECONDS = 1.0
_IN_A_STEP = ContextVar("in_a_step", default=False)

Recorder = Callable[[Tx], R]
"""Writes a job's result, in the transaction that marks the job as finished."""
Job = Callable[[bool], Awaitable[Recorder[R]]]
"""Does the work. Its argument says whether an earlier worker began it and died."""


@dataclass(frozen=True)
class _Live:
    scope: str
    task: asyncio.Task[Any]


class Effects:
    """Runs each job as a task of the worker, which outlives the activity attempt.

    When a laptop sleeps, Temporal retries every healthy activity, and the retry joins the running job.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._live: dict[str, _Live] = {}
        self._steps: dict[str, _Live] = {}

    async def once(self, key: str, scope: str, kind: type[R], job: Job[R], repeatable: bool = False) -> R:
        """Return the stored result, or that of the running job, or else that of a new one.

        A `repeatable` job need not know that it was begun before, which saves a write to disk.
        """
        if key not in self._live:
            self._live[key] = _Live(scope, asyncio.create_task(self._own(key, kind, job, repeatable)))
            self._live[key].task.add_done_callback(lambda _: self._live.pop(key))
        task: asyncio.Task[R] = self._live[key].task
        await _wait_for(task)
        return task.result()

    async def step(
        self, key: str, scope: str, work: Callable[[], Coroutine[Any, Any, R]], seconds: float | None = None
    ) -> R | None:
        """Start or join work that consists of effects. After `seconds`, return None and let it go on.

        Its outcome is kept for whoever asks next, since no store holds a failure, such as an outage.
        """

        async def run() -> R:
            _IN_A_STEP.set(True)
            return await work()

        if key not in self._steps:
            self._steps[key] = _Live(scope, asyncio.create_task(run()))
        task: asyncio.Task[R] = self._steps[key].task
        if not await _wait_for(task, seconds):
            return None
        self._steps.pop(key, None)
        return task.result()

    async def stop(self, scope: str | None = None) -> None:
        """End a workspace's jobs, or all. A cancel that falls between two attempts does not reach them."""
        steps = [
            self._steps.pop(key) for key, live in list(self._steps.items()) if scope in (None, live.scope)
        ]
        await _end([live.task for live in (*steps, *self._live.values()) if scope in (None, live.scope)])

    async def _own(self, key: str, kind: type[R], job: Job[R], repeatable: bool) -> R:
        claim = await (self._store.look_up_effect(key) if repeatable else self._store.claim_effect(key))
        if claim.result is not None:
            return kind.model_validate_json(claim.result)
        record = await job(claim.begun_before)

        def finish(tx: Tx) -> R:
            if is_retry and (stored := tx.effects.result(key)):  # Only the answer to the commit was lost.
                return kind.model_validate_json(stored)
            result = record(tx)
            tx.effects.finish(key, result.model_dump_json(exclude_defaults=True))
            return result

        # The work is done and may be paid for, so hold its result for as long as the store is away.
        is_retry = False
        while True:
            with contextlib.suppress(Unavailable):
                return await self._store.write_in(key, finish)
            is_retry = True
            await asyncio.sleep(_STORE_RETRY_SECONDS)


async def _wait_for(task: asyncio.Task[Any], seconds: float | None = None) -> bool:
    """Tell whether the task is done in time. A requested cancel ends it, and a lost attempt does not."""
    try:
        await asyncio.wait([task], timeout=seconds)
    except asyncio.CancelledError:
        # A step outlives its activity, and is only ever cancelled on purpose.
        if _IN_A_STEP.get() or ((why := activity.cancellation_details()) and why.cancel_requested):
            await _end([task])
        raise
    return task.done()


async def _end(tasks: list[asyncio.Task[Any]]) -> None:
    for task in tasks:
        if not task.cancelling():
            task.cancel()
    await asyncio.gather(*map(asyncio.shield, tasks), return_exceptions=True)


def recorder(write: Callable[Concatenate[Tx, P], R], *args: P.args, **kwargs: P.kwargs) -> Recorder[R]:
    """Bind all of `write`'s arguments but the transaction."""
    return lambda transaction: write(transaction, *args, **kwargs)
