"""The life of the worker process, in the background or in a terminal."""

import asyncio
import logging
import os
import signal
import threading

from temporalio.client import Client
from temporalio.contrib.pydantic import pydantic_data_converter

from loopwright.adapters.stack.launcher import TASK_QUEUE, Stack
from loopwright.adapters.stack.server import NAMESPACE
from loopwright.settings import Settings
from loopwright.workers.wiring import serving

GRACE_SECONDS = 5

logger = logging.getLogger(__name__)


def run_worker(settings: Settings, address: str) -> None:
    """Serve until SIGTERM or SIGINT. This process must already hold the home's worker slot."""
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    logging.getLogger("loopwright").setLevel(logging.INFO)
    asyncio.run(_serve(settings, address))


async def _serve(settings: Settings, address: str) -> None:
    stopping = asyncio.Event()

    def stop() -> None:
        logger.info("Stopping")
        stopping.set()
        # A clean shutdown waits for the server, which may be gone. Leaving without one loses nothing.
        deadline = threading.Timer(GRACE_SECONDS, os._exit, [0])
        deadline.daemon = True
        deadline.start()

    for stop_signal in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(stop_signal, stop)

    client = await Client.connect(address, namespace=NAMESPACE, data_converter=pydantic_data_converter)
    async with serving(client, settings, TASK_QUEUE):
        Stack(settings).worker.mark_ready()
        logger.info("Worker %d is serving the task queue %s at %s", os.getpid(), TASK_QUEUE, address)
        await stopping.wait()
