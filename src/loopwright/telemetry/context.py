"""The current position in a trace, and the caller that started the work."""

import os
import re
import sys
import time
from contextvars import ContextVar
from typing import NamedTuple

HEADER = "_tracer-data"
"""Temporal's own tracing interceptors use this header too, so a run started through one joins its trace."""

_TRACEPARENT = re.compile(
    r"(?!ff)([0-9a-f]{2})-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(-.*)?"
)


class TraceContext(NamedTuple):
    trace: int
    span: int
    sampled: bool
    run: str = ""
    """This is the part of the run's id that may be exported."""

    @property
    def traceparent(self) -> str:
        return f"00-{self.trace:032x}-{self.span:016x}-{self.sampled:02x}"


def parse_traceparent(text: str) -> TraceContext | None:
    """Return None for an invalid one, which the W3C standard says to ignore."""
    if not (match := _TRACEPARENT.fullmatch(text.strip())) or (match[1] == "00" and match[5]):
        return None
    return TraceContext(int(match[2], 16), int(match[3], 16), bool(int(match[4], 16) & 1))


current: ContextVar[TraceContext | None] = ContextVar("place", default=None)
"""This is set within an activity, while telemetry is on."""

_caller: ContextVar[dict[str, str] | None] = ContextVar("caller", default=None)


def set_caller(name: str, traceparent: str | None = None) -> None:
    """Name the command or request that starts runs. `traceparent` defaults to the process's own."""
    _caller.set(_describe(name, traceparent))


def caller() -> dict[str, str]:
    """Describe the caller's span. A worker exports it, so no caller waits for a collector."""
    return _caller.get() or _describe("loopwright.Client", None)


def _describe(name: str, traceparent: str | None) -> dict[str, str]:
    parent = _ambient_context() if traceparent is None else parse_traceparent(traceparent)
    described = {"caller": name, "since": str(time.time_ns())}
    return described | ({"traceparent": parent.traceparent} if parent else {})


def _ambient_context() -> TraceContext | None:
    api = sys.modules.get("opentelemetry.trace")
    if api and (span := api.get_current_span().get_span_context()).is_valid:
        return TraceContext(span.trace_id, span.span_id, span.trace_flags.sampled)
    return parse_traceparent(os.environ.get("TRACEPARENT", ""))
