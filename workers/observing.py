"""Turns the worker's logs on, and its telemetry if the environment asks for it."""

import logging
import os

from temporalio import activity, workflow
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig, TelemetryFilter
from temporalio.worker import Interceptor

from loopwright.settings import Settings
from loopwright.telemetry import spans
from loopwright.telemetry.config import read_export
from loopwright.telemetry.logs import start_logging

logger = logging.getLogger(__name__)


def start_worker_log(settings: Settings) -> Runtime:
    """Returns a runtime whose native core logs here too, and not in a format of its own."""
    start_logging(settings.home / "logs" / "worker.log", settings.notify)
    activity.logger.activity_info_on_message = workflow.logger.workflow_info_on_message = False
    forwarding = LogForwardingConfig(logging.getLogger("temporalio.core"), prepend_target_on_message=False)
    core = LoggingConfig(TelemetryFilter(core_level="WARN", other_level="ERROR"), forwarding)
    return Runtime(telemetry=TelemetryConfig(logging=core))


def start_telemetry(settings: Settings) -> list[Interceptor]:
    """Runs matter more than their traces, so a variable that is wrong only turns telemetry off."""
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
