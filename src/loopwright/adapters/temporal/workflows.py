"""Starts, signals and cancels the workflows that no client waits for, such as a follower's or a firing's."""

import contextlib
from collections.abc import Iterator
from datetime import timedelta

from pydantic import BaseModel
from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy as Reuse
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from loopwright.domain.common.errors import Unavailable
from loopwright.domain.common.markdown import workflow_summary
from loopwright.domain.runs.context import TASK_TIMEOUT

TIMEOUT, SHORT_TIMEOUT = timedelta(seconds=15), timedelta(seconds=3)


class Workflows:
    """Each method may be repeated, and raises `Unavailable` while Temporal is away."""

    def __init__(self, client: Client, task_queue: str) -> None:
        self._client, self._queue = client, task_queue

    async def start(
        self, workflow: str, request: BaseModel, id: str, summary: str, signal: str | None = None
    ) -> None:
        """Start it once for each id. With a `signal`, signal the one that runs, or else start it again."""
        with explained(), contextlib.suppress(WorkflowAlreadyStartedError):
            await self._client.start_workflow(
                workflow,
                request,
                id=id,
                id_reuse_policy=Reuse.ALLOW_DUPLICATE if signal else Reuse.REJECT_DUPLICATE,
                start_signal=signal,
                task_queue=self._queue,
                task_timeout=TASK_TIMEOUT,
                static_summary=workflow_summary(summary),
                rpc_timeout=TIMEOUT,
            )

    async def signal(self, id: str, name: str) -> None:
        with unless_gone():
            await self._client.get_workflow_handle(id).signal(name, rpc_timeout=SHORT_TIMEOUT)

    async def cancel(self, id: str) -> None:
        with unless_gone():
            await self._client.get_workflow_handle(id).cancel(rpc_timeout=TIMEOUT)


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        raise Unavailable(f"Temporal said: {error}. Try again, or `loopwright doctor`.") from None


@contextlib.contextmanager
def unless_gone() -> Iterator[None]:
    with explained():
        try:
            yield
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
