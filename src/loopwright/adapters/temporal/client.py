"""The client's side of Temporal. The SDK loads on first use: reading a finished run does not need it."""

import asyncio
import contextlib
from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from loopwright.adapters.stack.launcher import Stack, StackInfo
from loopwright.adapters.stack.tools import Progress
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.markdown import workflow_summary
from loopwright.domain.runs.context import TASK_TIMEOUT
from loopwright.domain.runs.status import RunStatus
from loopwright.settings import Settings

if TYPE_CHECKING:
    from temporalio.client import Client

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
        with _explained(run_id):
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

    async def signal(self, run_id: str, name: str, *payload: Any) -> None:
        with _explained(run_id):
            handle = (await self._connect(await self.up())).get_workflow_handle(run_id)
            await handle.signal(name, args=payload, rpc_timeout=_RPC_TIMEOUT)

    async def cancel(self, run_id: str) -> None:
        with _explained(run_id):
            handle = (await self._connect(await self.up())).get_workflow_handle(run_id)
            await handle.cancel(rpc_timeout=_RPC_TIMEOUT)

    async def is_open(self, run_id: str, execution: str | None = None) -> bool | None:
        """Return None if the server cannot say."""
        if not (stack := self._stack.find()):
            return None
        from temporalio.service import RPCError, RPCStatusCode

        try:
            handle = (await self._connect(stack)).get_workflow_handle(run_id)
            found = await handle.describe(rpc_timeout=timedelta(seconds=2))
        except RPCError as error:
            return False if error.status == RPCStatusCode.NOT_FOUND else None
        except LoopwrightError:
            return None
        same = execution in (None, found.raw_info.first_run_id)
        return same and found.close_time is None

    async def result(self, run_id: str) -> RunStatus:
        with _explained(run_id):
            client = await self._connect(await self.up())
            try:
                return RunStatus.model_validate(await client.get_workflow_handle(run_id).result())
            except KeyError:  # The SDK raises this for an unknown encoding.
                raise LoopwrightError(
                    f"The result of {run_id!r} is encoded. Set `payload_codec` as its workers do."
                ) from None

    async def _connect(self, stack: StackInfo) -> "Client":
        if stack.address not in self._connections:
            from loopwright.adapters.temporal.connecting import connect
            from loopwright.telemetry.starting import CallerHeader

            self._connections[stack.address] = await connect(
                self._settings, self._stack, stack.address, interceptors=[CallerHeader()]
            )
        return self._connections[stack.address]


@contextlib.contextmanager
def _explained(run_id: str) -> Iterator[None]:
    from temporalio.exceptions import TemporalError, WorkflowAlreadyStartedError

    try:
        yield
    except WorkflowAlreadyStartedError:
        raise LoopwrightError(f"The id {run_id!r} is in use. Choose another, or leave it out.") from None
    except TemporalError as error:
        cause = str(error).rstrip(".")
        raise LoopwrightError(f"Temporal said of {run_id!r}: {cause}. Try `loopwright status`.") from None
