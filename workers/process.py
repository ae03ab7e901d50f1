"""The life of the worker process, in the background or in a terminal."""

import asyncio
import logging
import os
import signal
import threading

from temporalio.client import Client
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.runtime import Runtime
from temporalio.worker import Interceptor

from loopwright.adapters.stack.launcher import TASK_QUEUE, Stack
from loopwright.adapters.stack.server import NAMESPACE
from loopwright.settings import Settings
from loopwright.workers.observing import start_telemetry, start_worker_log, stop_telemetry
from loopwright.workers.wiring import serving

GRACE_SECONDS = 5

logger = logging.getLogger(__name__)


def run_worker(settings: Settings, address: str) -> None:
    """Serve until SIGTERM or SIGINT. This process must already hold the home's worker slot."""
    runtime = start_worker_log(settings)
    try:
        asyncio.run(_serve(settings, address, runtime, start_telemetry(settings)))
    finally:
        stop_telemetry()


async def _serve(settings: Settings, address: str, runtime: Runtime, interceptors: list[Interceptor]) -> None:
    stopping = asyncio.Event()

    def stop() -> None:
        logger.info("Stopping")
        stopping.set()
        # A clean shutdown waits for the server, which may be gone. Leaving without one loses nothing.
        deadline = threading.Timer(GRACE_SECONDS, _leave)
        deadline.daemon = True
        deadline.start()

    for stop_signal in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(stop_signal, stop)

    client = await Client.connect(
        address, namespace=NAMESPACE, data_converter=pydantic_data_converter, runtime=runtime
    )
    async with serving(client, settings, TASK_QUEUE, interceptors):
        Stack(settings).worker.mark_ready()
        logger.info("Worker %d is serving the task queue %s at %s", os.getpid(), TASK_QUEUE, address)
        await stopping.wait()


def _leave() -> None:
    stop_telemetry()
    os._exit(0)
