"""The plugin that runs loopwright inside your own Temporal worker.

It serves loopwright's own task queues too, so commands that use the same cluster and store reach it, and your
interceptors see only what runs on your queue. It does not drain, and it sets up no logs or telemetry, since
the process is yours.
"""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from pathlib import Path

from temporalio.client import Client
from temporalio.contrib.pydantic import PydanticPayloadConverter
from temporalio.converter import DataConverter, DefaultFailureConverter, DefaultPayloadConverter
from temporalio.plugin import SimplePlugin
from temporalio.worker import Worker, WorkerConfig

from loopwright.adapters.stack.cluster import Cluster
from loopwright.adapters.temporal.connecting import data_converter, require_namespace
from loopwright.domain.common.errors import LoopwrightError
from loopwright.settings import load_settings
from loopwright.workers.interceptors import RedactSummaries
from loopwright.workers.runner import workflow_runner
from loopwright.workers.wiring import WORKFLOWS, Wiring


class LoopwrightPlugin(SimplePlugin):
    """Give this to Temporal's `Client.connect`, and the client's first worker runs loopwright too.

    That worker's `run()` raises `LoopwrightError` if the home has another worker, the client lacks
    the `payload_codec`, or a newer version migrates the store.

    Args:
        home: The data folder, in place of `LOOPWRIGHT_HOME`.

    Raises:
        LoopwrightError: The settings are invalid.
    """

    def __init__(self, home: str | Path | None = None) -> None:
        self._settings = load_settings(home=home) if home else load_settings()
        self._redaction = [RedactSummaries()] if self._settings.payload_codec else []
        self._queue: str | None = None
        self._wiring: Wiring | None = None  # It is set only until the built worker runs.
        self._is_hosting = False
        super().__init__(
            "loopwright",
            data_converter=self._converter,
            workflows=WORKFLOWS,
            workflow_runner=workflow_runner,
            interceptors=self._redaction,
        )

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        """Add loopwright to one worker at a time, because a home has only one host."""
        client, queue = config["client"], config["task_queue"]
        if self._is_hosting or self._queue not in (None, queue):
            return config
        if client.data_converter.payload_converter_class is DefaultPayloadConverter:
            raise LoopwrightError("LoopwrightPlugin was given to a worker. Give it to `Client.connect`.")
        # Commands with network access are denied the cluster's port, which only this client may know.
        address = client.service_client.config.target_host
        cluster = Cluster(self._settings, {**os.environ, "TEMPORAL_ADDRESS": address})
        self._queue, self._wiring = queue, Wiring(_without_plugins(client), self._settings, cluster)
        config["activities"] = [*config.get("activities", []), *self._wiring.activities(queue)]
        return super().configure_worker(config)

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        if not (wiring := self._wiring) or worker.task_queue != self._queue:
            return await next(worker)
        self._wiring, self._is_hosting = None, True
        async with contextlib.AsyncExitStack() as exits:
            exits.callback(self._release)
            try:
                await exits.enter_async_context(self._hosting(_without_plugins(worker.client), wiring))
            except Exception:
                # A worker that never ran would wait for its own shutdown for ever.
                await asyncio.gather(worker.shutdown(), next(worker), return_exceptions=True)
                raise
            running = asyncio.ensure_future(next(worker))
            try:
                # A worker that is cancelled during its shutdown never reports that it has stopped.
                return await asyncio.shield(running)
            except asyncio.CancelledError:
                await asyncio.gather(worker.shutdown(), running, return_exceptions=True)
                raise

    def _release(self) -> None:
        self._queue, self._is_hosting = None, False

    @contextlib.asynccontextmanager
    async def _hosting(self, client: Client, wiring: Wiring) -> AsyncIterator[None]:
        """Serve the host's queue, and the store's, on which clients and routines start runs."""
        await self._require_the_codec(client)
        await require_namespace(client)
        lock = Cluster(self._settings).hold_home(client.service_client.config.target_host)
        try:
            async with wiring.serving(workflow_interceptors=self._redaction):
                yield
        finally:
            os.close(lock)

    def _converter(self, yours: DataConverter | None) -> DataConverter:
        """Replace only Temporal's defaults. Add no codec, since it would encode the user's payloads too."""
        converter = yours or DataConverter.default
        if converter.payload_converter_class is DefaultPayloadConverter:
            converter = replace(converter, payload_converter_class=PydanticPayloadConverter)
        if converter.failure_converter_class is DefaultFailureConverter:
            failures = data_converter(self._settings).failure_converter_class
            converter = replace(converter, failure_converter_class=failures)
        return converter

    async def _require_the_codec(self, client: Client) -> None:
        """Without the codec, this worker would stall on each run that another process has encoded."""
        if not (name := self._settings.payload_codec):
            return
        with contextlib.suppress(Exception):  # A user's codec may raise anything.
            encoded = await data_converter(self._settings).encode([name])
            if await client.data_converter.decode(encoded) == [name]:
                return
        raise LoopwrightError(
            f"Your Temporal client cannot decode what `payload_codec` {name!r} encodes. "
            "Give it that codec: `Client.connect(..., data_converter=DataConverter(payload_codec=...))`."
        )


def _without_plugins(client: Client) -> Client:
    """Copy the client for loopwright's own workers, keeping the changes that its plugins made."""
    config = client.config(active_config=True)
    config["plugins"] = []
    return Client(**config)
