"""Time a piece of work. While telemetry is off, `sink` is None and no span is made."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from loopwright.telemetry.context import TraceContext, current

if TYPE_CHECKING:
    from loopwright.telemetry.otlp import Sink

Kind = Literal["INTERNAL", "CLIENT", "SERVER"]

sink: "Sink | None" = None


@dataclass
class Span:
    name: str
    context: TraceContext
    parent: TraceContext | None
    start: int  # Times are nanoseconds since 1970.
    end: int = 0
    attributes: dict[str, Any] = field(default_factory=dict)
    kind: Kind = "INTERNAL"
    error: str = ""
    """This is the error's class, never its message, which may quote a prompt or a command."""
    dropped: bool = False


@contextlib.contextmanager
def timed(name: str, attributes: dict[str, Any], kind: Kind = "INTERNAL") -> Iterator[Span | None]:
    if not (sink and (parent := current.get())):
        yield None
        return
    context = parent._replace(span=secrets.randbits(64) or 1)
    span = Span(name, context, parent, time.time_ns(), attributes=attributes, kind=kind)
    try:
        yield span
    except BaseException as error:
        span.error = error_type(error)
        raise
    finally:
        span.end = time.time_ns()
        if not span.dropped:
            sink.send(span)


def error_type(error: BaseException) -> str:
    return "cancelled" if isinstance(error, asyncio.CancelledError) else type(error).__name__
