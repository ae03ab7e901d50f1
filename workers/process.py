"""Run, drain and stop the worker process."""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import threading
import time

from temporalio import activity, workflow
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig, TelemetryFilter
from temporalio.worker import Interceptor

from loopwright.adapters.stack.cluster import stack_for
from loopwright.adapters.store.database import Store
from loopwright.adapters.temporal.connecting import connect
from loopwright.domain.common.errors import Unavailable
from loopwright.settings import Settings
from loopwright.telemetry import spans
from loopwright.telemetry.config import read_export
from loopwright.telemetry.logs import start_logging
from loopwright.workers.interceptors import RedactSummaries
from loopwright.workers.wiring import Wiring

_DRAIN_POLL = 0.5
_GRACE_SECONDS = 5

logger = logging.getLogger(__name__)


def run_worker(settings: Settings, address: str) -> None:
    """Serve until SIGTERM or SIGINT. This process must already hold the home's worker slot."""
    runtime = start_worker_log(settings)
    try:
        asyncio.run(_serve(settings, address, runtime, start_telemetry(settings)))
    finally:
        stop_telemetry()


async def _serve(settings: Settings, address: str, runtime: Runtime, interceptors: list[Interceptor]) -> None:
    stack, draining, stopping = stack_for(settings), asyncio.Event(), asyncio.Event()

    def on_signal(number: int) -> None:
        """In a fleet, the first SIGTERM lets this host's runs finish."""
        may_drain = number == signal.SIGTERM and not stack.is_embedded and not draining.is_set()
        draining.set()
        if not may_drain:
            _stop(stopping)

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, on_signal, number)

    client = await connect(settings, stack, address, runtime=runtime)
    wiring = Wiring(client, settings, stack)
    async with wiring.serving(interceptors, [RedactSummaries()] if settings.payload_codec else []) as queue:
        gc.freeze()  # What is loaded by now lives for ever, and each full collection would walk it again.
        stack.worker.mark_ready()
        logger.info("Worker %d is serving the task queue %s at %s", os.getpid(), queue, address)
        try:
            await draining.wait()
            if not stopping.is_set():
                await _drain(wiring.store, settings.drain_timeout, stopping)
                _stop(stopping)
        except BaseException:
            _stop(stopping, status=1)
            raise


async def _drain(store: Store, seconds: float, stopping: asyncio.Event) -> None:
    logger.info("Draining: it takes no new run, and stops when those that it holds have ended")
    store.draining, deadline = True, time.monotonic() + seconds
    with contextlib.suppress(Unavailable):
        await store.beat()
        while time.monotonic() < deadline and not stopping.is_set():
            if not any(h.runs for h in await store.hosts() if h.queue == store.host):
                return
            await asyncio.sleep(_DRAIN_POLL)


def _stop(stopping: asyncio.Event, status: int = 0) -> None:
    logger.info("Stopping")
    stopping.set()
    # A clean shutdown waits for the server, which may be gone. A forced exit loses nothing.
    deadline = threading.Timer(_GRACE_SECONDS, _force_exit, [status])
    deadline.daemon = True
    deadline.start()


def _force_exit(status: int) -> None:
    stop_telemetry()
    os._exit(status)


def start_worker_log(settings: Settings) -> Runtime:
    """Return a runtime whose native core writes to the same log."""
    start_logging(settings.home / "logs" / "worker.log", settings.notify)
    activity.logger.activity_info_on_message = workflow.logger.workflow_info_on_message = False
    forwarding = LogForwardingConfig(logging.getLogger("temporalio.core"), prepend_target_on_message=False)
    core = LoggingConfig(TelemetryFilter(core_level="WARN", other_level="ERROR"), forwarding)
    return Runtime(telemetry=TelemetryConfig(logging=core))


def start_telemetry(settings: Settings) -> list[Interceptor]:
    """Runs matter more than their traces, so a bad variable only turns telemetry off."""
    try:
        if not (export := read_export(os.environ)):
            return []
        from loopwright.telemetry.interceptor import Tracing
        from loopwright.telemetry.otlp import Sink

        spans.sink = Sink(export, settings.provider)
    except Exception as error:
        logger.error("Telemetry is off: %s", error)
        return []
    logger.info("Exporting %s by OTLP", " and ".join(export.protocols))
    return [Tracing()]


def stop_telemetry() -> None:
    if spans.sink:
        spans.sink.close()
