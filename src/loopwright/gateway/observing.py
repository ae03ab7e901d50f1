"""What the gateway tells of a request: a line in its log, and the trace that its runs are to join."""

import logging

from fastapi import Request, Response
from fastapi.exception_handlers import http_exception_handler
from starlette.exceptions import HTTPException

from loopwright.telemetry.context import called_as

logger = logging.getLogger(__name__)


async def join_trace(request: Request) -> None:
    """A request with no `traceparent` starts a trace, whatever trace the gateway was started in."""
    called_as(_route(request), request.headers.get("traceparent", ""))


async def log_refusal(request: Request, error: Exception) -> Response:
    """Neither the path nor the answer, which can hold whatever the caller sent."""
    assert isinstance(error, HTTPException)
    if "route" in request.scope:
        logger.warning("Refused %s with %d", _route(request), error.status_code)
    return await http_exception_handler(request, error)


def _route(request: Request) -> str:
    return f"{request.method} {request.scope['route'].path}"
