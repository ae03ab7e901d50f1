"""The client's side of Temporal. The SDK loads on first use: reading a run seldom needs it."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from loopwright.adapters.host.disk import disk_guard
from loopwright.adapters.stack.launcher import Stack, StackInfo
from loopwright.adapters.stack.tools import Progress
from loopwright.adapters.temporal.descriptions import Execution, describe_plain
from loopwright.domain.common.errors import DiskFull, LoopwrightError
from loopwright.domain.common.markdown import workflow_summary
from loopwright.domain.runs.context import TASK_TIMEOUT
from loopwright.settings import Settings

if TYPE_CHECKING:
    from temporalio.client import Client

ANSWERS_WITHIN = 30.0
"""A client waits this many seconds for a workflow's answer, before it says that there is none."""
_RPC_TIMEOUT = timedelta(seconds=15)


class Temporal:
    def __init__(self, settings: Settings, stack: Stack, progress: Progress) -> None:
        self._settings, self._stack, self._progress = settings, stack, progress
        self._connections: dict[str, Client] = {}

    async def up(self) -> StackInfo:
        """Start what is not running. This replaces no worker, and is not refused over a key."""
        return await asyncio.to_thread(self._stack.reach, self._progress)

    async def start(self, kind: str, run_id: str, request: BaseModel, summary: str) -> str:
        """Return Temporal's id for the execution."""
        stack = await self.up()
        async with self._explained(run_id):
            handle = await (await self._connect(stack)).start_workflow(
                kind,
                request,
                id=run_id,
                task_queue=stack.task_queue,
                task_timeout=TASK_TIMEOUT,
                static_summary=kind if self._settings.payload_codec else workflow_summary(summary),
                rpc_timeout=_RPC_TIMEOUT,
            )
        return str(handle.result_run_id)

    async def connection(self) -> tuple["Client", str]:
        """Return a client and the task queue."""
        stack = await self.up()
        return await self._connect(stack), stack.task_queue

    async def update(self, run_id: str, name: str, *payload: Any) -> None:
        """Send a control, and return once the run has acted on it. Raise `LoopwrightError` if it refuses."""
        from temporalio.client import (
            WorkflowUpdateFailedError,
            WorkflowUpdateRPCTimeoutOrCancelledError,
            WorkflowUpdateStage,
        )

        late = f"{run_id} does not answer. See `loopwright status`, and `loopwright doctor`."
        async with self._explained(run_id):
            handle = (await self._connect(await self.up())).get_workflow_handle(run_id)
            try:
                async with asyncio.timeout(ANSWERS_WITHIN):
                    accepted = WorkflowUpdateStage.ACCEPTED
                    sent = await handle.start_update(name, args=payload, wait_for_stage=accepted)
                    late = f"{run_id} has taken it, but not acted on it yet. Do not send it again."
                    await sent.result()
            except WorkflowUpdateFailedError as error:
                raise LoopwrightError(getattr(error.cause, "message", str(error))) from None
            except (TimeoutError, WorkflowUpdateRPCTimeoutOrCancelledError):
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError from None  # The SDK reports a caller's cancel as this error.
                raise LoopwrightError(late) from None

    async def cancel(self, run_id: str) -> None:
        async with self._explained(run_id):
            handle = (await self._connect(await self.up())).get_workflow_handle(run_id)
            await handle.cancel(rpc_timeout=_RPC_TIMEOUT)

    async def describe(self, run_id: str, execution: str | None = None) -> Execution | None:
        """Return None if the server cannot say."""
        if not (stack := self._stack.find()) or self._has_no_disk():
            return None
        if stack.ui and not self._connections:
            plain = await asyncio.to_thread(describe_plain, stack.ui, stack.namespace, run_id, execution)
            if plain:
                return plain
        from loopwright.adapters.temporal.executions import describe

        try:
            return await describe(await self._connect(stack), run_id, execution)
        except LoopwrightError:
            return None

    def _has_no_disk(self) -> bool:
        """On a full disk the embedded server answers nothing, after many seconds, and never says why."""
        return self._stack.is_embedded and disk_guard(self._settings.home).is_full()

    @contextlib.asynccontextmanager
    async def _explained(self, run_id: str) -> AsyncIterator[None]:
        from temporalio.exceptions import TemporalError, WorkflowAlreadyStartedError

        def check_disk() -> None:
            if self._has_no_disk():
                raise DiskFull(
                    f"The disk of {self._settings.home} is full, so Temporal can take nothing for "
                    f"{run_id!r}. Free some space, then try again."
                ) from None

        if self._has_no_disk():
            await asyncio.sleep(1)  # The worker may have ballast to give up.
            check_disk()
        try:
            yield
        except WorkflowAlreadyStartedError:
            raise LoopwrightError(f"The id {run_id!r} is in use. Choose another, or leave it out.") from None
        except KeyError:  # The SDK raises this for an unknown encoding.
            raise LoopwrightError(
                f"The answer of {run_id!r} is encoded. Set `payload_codec` as its workers do."
            ) from None
        except TemporalError as error:
            check_disk()
            cause = str(error).rstrip(".")
            raise LoopwrightError(f"Temporal said of {run_id!r}: {cause}. Try `loopwright status`.") from None

    async def _connect(self, stack: StackInfo) -> "Client":
        if stack.address not in self._connections:
            from loopwright.adapters.temporal.connecting import connect
            from loopwright.telemetry.starting import CallerHeader

            self._connections[stack.address] = await connect(
                self._settings, self._stack, stack.address, interceptors=[CallerHeader()], identity=_user()
            )
        return self._connections[stack.address]


def _user() -> str:
    """Temporal keeps this with each control, and the run's record quotes it."""
    import psutil

    return f"{psutil.Process().username()}@{socket.gethostname()}"
