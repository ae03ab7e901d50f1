"""The OpenTelemetry SDK and its exporters. They work in threads, so a dead collector holds nothing up."""

import os
import threading
import time
from collections import deque
from importlib import import_module
from importlib.metadata import version
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision

from loopwright.telemetry.config import Export
from loopwright.telemetry.context import TraceContext
from loopwright.telemetry.spans import Span

_CLOSING_SECONDS = 1.5
_SECONDS = [0.01 * 2**n for n in range(17)]
_HISTOGRAMS = {
    "gen_ai.client.token.usage": ("{token}", "Tokens of a model call", [4.0**n for n in range(14)]),
    "gen_ai.client.operation.duration": ("s", "Length of a model call", _SECONDS),
    "loopwright.queue.delay": ("s", "How long work waited for a worker", [0.001, 0.003, *_SECONDS]),
}
_COUNTERS = {
    "loopwright.tokens": ("{token}", "Tokens billed, by how they are priced"),
    "loopwright.cost": ("{USD}", "Dollars spent on model calls"),
    "loopwright.verdicts": ("{verdict}", "Commits verified, by outcome"),
    "loopwright.runs": ("{run}", "Runs that have ended, by status"),
}


class _PresetIds(IdGenerator):
    """A span's children are sent before it is, so its ids are chosen beforehand."""

    context = TraceContext(0, 0, False)

    def generate_trace_id(self) -> int:
        return self.context.trace

    def generate_span_id(self) -> int:
        return self.context.span


class Sink:
    """Its providers are not the global ones, or libraries would add spans of their own, with content."""

    def __init__(self, export: Export, provider: str) -> None:
        self.content, self.provider = export.content, provider
        self._ids, self._lock, self._claimed = _PresetIds(), threading.Lock(), deque[int](maxlen=1000)
        ours = {"service.name": "loopwright", "service.version": version("loopwright")}
        resource = Resource.create(ours).merge(OTELResourceDetector().detect())  # The user's values win.

        self._traces = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        if protocol := export.protocols.get("traces"):
            exporter = _exporters(protocol, "trace").OTLPSpanExporter()
            # A killed worker loses what it has not sent, and the SDK would keep five seconds' worth.
            delay = None if os.environ.get("OTEL_BSP_SCHEDULE_DELAY") else 1000
            self._traces.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=delay))
        self._tracer = self._traces.get_tracer("loopwright", ours["service.version"])

        readers = []
        if protocol := export.protocols.get("metrics"):
            readers.append(PeriodicExportingMetricReader(_exporters(protocol, "metric").OTLPMetricExporter()))
        self._metrics = MeterProvider(readers, resource, shutdown_on_exit=False)
        meter = self._metrics.get_meter("loopwright", ours["service.version"])
        self._instruments = {name: meter.create_counter(name, *args).add for name, args in _COUNTERS.items()}
        for name, (unit, text, bounds) in _HISTOGRAMS.items():
            histogram = meter.create_histogram(name, unit, text, explicit_bucket_boundaries_advisory=bounds)
            self._instruments[name] = histogram.record

    def samples(self, parent: TraceContext | None, trace_id: int) -> bool:
        result = self._traces.sampler.should_sample(_context(parent), trace_id, "")
        return result.decision is Decision.RECORD_AND_SAMPLE

    def claim(self, context: TraceContext) -> bool:
        """Return True only once, since Temporal reruns a workflow task after a timeout or a signal."""
        with self._lock:
            if context.span in self._claimed:
                return False
            self._claimed.append(context.span)
            return True

    def send(self, span: Span) -> None:
        more = {"loopwright.run.id": span.context.run, "error.type": span.error}
        attributes = span.attributes | {name: value for name, value in more.items() if value}
        with self._lock:
            self._ids.context = span.context
            made = self._tracer.start_span(
                span.name, _context(span.parent), trace.SpanKind[span.kind], attributes, start_time=span.start
            )
        if span.error:
            made.set_status(trace.StatusCode.ERROR)
        made.end(max(span.start, span.end))

    def measure(self, name: str, value: float, attributes: dict[str, str]) -> None:
        self._instruments[name](value, attributes)

    def close(self) -> None:
        """Send what is left, but give up on a collector that does not answer."""
        deadline = time.monotonic() + _CLOSING_SECONDS
        providers = (self._traces, self._metrics)
        threads = [threading.Thread(target=each.shutdown, daemon=True) for each in providers]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))


def _exporters(protocol: str, signal: str) -> Any:
    return import_module(f"opentelemetry.exporter.otlp.proto.{protocol.split('/')[0]}.{signal}_exporter")


def _context(parent: TraceContext | None) -> Context:
    if parent is None:
        return Context()
    known = trace.SpanContext(parent.trace, parent.span, True, trace.TraceFlags(parent.sampled))
    return trace.set_span_in_context(trace.NonRecordingSpan(known), Context())
