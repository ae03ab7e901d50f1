"""loopwright inside your own Temporal worker."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path

from temporalio.client import ClientConfig
from temporalio.contrib.pydantic import PydanticPayloadConverter
from temporalio.converter import DefaultPayloadConverter
from temporalio.plugin import SimplePlugin
from temporalio.worker import Worker, WorkerConfig
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from loopwright.adapters.stack.cluster import Cluster
from loopwright.settings import load_settings
from loopwright.workers.wiring import WORKFLOWS, Wiring


class LoopwrightPlugin(SimplePlugin):
    """Give it to `Client.connect`. The client's worker then runs loopwright's workflows on its own queue."""

    def __init__(self, home: str | Path | None = None) -> None:
        super().__init__("loopwright")
        self._settings = load_settings(home=home) if home else load_settings()
        self._wirings: dict[str, Wiring] = {}

    def configure_client(self, config: ClientConfig) -> ClientConfig:
        """Your own codec, and any converter that you have chosen, stay."""
        if config["data_converter"].payload_converter_class is DefaultPayloadConverter:
            pydantic = replace(config["data_converter"], payload_converter_class=PydanticPayloadConverter)
            config["data_converter"] = pydantic
        return config

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        if self._wirings:  # one is enough, and it starts a worker of its own for worktrees
            return config
        wiring = self._wirings[config["task_queue"]] = Wiring(config["client"], self._settings)
        config["workflows"] = [*config.get("workflows", []), *WORKFLOWS]
        config["activities"] = [*config.get("activities", []), *wiring.activities(config["task_queue"])]
        if isinstance(runner := config.get("workflow_runner"), SandboxedWorkflowRunner):
            restrictions = runner.restrictions.with_passthrough_modules("loopwright")
            config["workflow_runner"] = replace(runner, restrictions=restrictions)
        return config

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        if not (wiring := self._wirings.get(worker.task_queue)):
            return await next(worker)
        async with contextlib.AsyncExitStack() as exits:
            try:
                address = worker.client.service_client.config.target_host
                exits.callback(os.close, Cluster(self._settings).hold_home(address))
                await exits.enter_async_context(wiring.hosting())
            except Exception:
                # A worker that never ran would wait for its own shutdown for ever.
                await asyncio.gather(worker.shutdown(), next(worker))
                raise
            return await next(worker)
