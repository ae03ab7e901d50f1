"""Makes model calls and commands happen once, though Temporal runs an activity at least once."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar

from pydantic import BaseModel
from temporalio import activity

from loopwright.adapters.store.database import Store, Tx
from loopwright.domain.common.errors import Unavailable

R = TypeVar("R", bound=BaseModel)
P = ParamSpec("P")

_STORE_RETRY_SECONDS = 1.0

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

    async def once(self, key: str, scope: str, kind: type[R], job: Job[R], repeatable: bool = False) -> R:
        """Return the stored result, or that of the running job, or else that of a new one.

        A `repeatable` job need not know that it was begun before, which saves a write to disk.
        """
        if key not in self._live:
            self._live[key] = _Live(scope, asyncio.create_task(self._own(key, kind, job, repeatable)))
            self._live[key].task.add_done_callback(lambda _: self._live.pop(key))
        task: asyncio.Task[R] = self._live[key].task
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            why = activity.cancellation_details()
            if why and why.cancel_requested:
                await _end([task])
            raise

    async def stop(self, scope: str | None = None) -> None:
        """End a workspace's jobs, or all. A cancel that falls between two attempts does not reach them."""
        await _end([live.task for live in self._live.values() if scope in (None, live.scope)])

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


async def _end(tasks: list[asyncio.Task[Any]]) -> None:
    for task in tasks:
        if not task.cancelling():
            task.cancel()
    await asyncio.gather(*map(asyncio.shield, tasks), return_exceptions=True)


def recorder(write: Callable[Concatenate[Tx, P], R], *args: P.args, **kwargs: P.kwargs) -> Recorder[R]:
    """Bind all of `write`'s arguments but the transaction."""
    return lambda transaction: write(transaction, *args, **kwargs)
