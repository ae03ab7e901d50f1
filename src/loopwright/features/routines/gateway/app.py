"""Builds and serves the gateway's FastAPI app."""

import logging
import socket
from importlib.metadata import version

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.responses import JSONResponse
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from loopwright.adapters.host.listening import server_for
from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.routines.gateway import api, github
from loopwright.features.routines.gateway.firing import RunStarter
from loopwright.settings import Settings
from loopwright.telemetry.context import set_caller
from loopwright.telemetry.logs import start_logging

logger = logging.getLogger(__name__)


def make_app(settings: Settings) -> FastAPI:
    app = FastAPIOffline(
        title="loopwright",
        version=version("loopwright"),
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},  # The default calls out to the internet.
        exception_handlers={LoopwrightError: _unavailable, ClientDisconnect: _gone, HTTPException: _refused},
        dependencies=[Depends(_join_trace)],
    )
    app.state.starter = RunStarter(settings)
    app.get("/health")(health)
    app.include_router(api.router)
    app.include_router(github.router)
    return app


async def health() -> dict[str, str]:
    """Answers while the gateway is up."""
    return {"status": "ok"}


async def _unavailable(_request: Request, error: Exception) -> Response:
    """Answer 503: the routes have validated the request, so the fault is ours."""
    logger.error("Could not serve a request: %s", error)
    return JSONResponse({"detail": str(error)}, 503, {"Retry-After": "5"})


async def _gone(_request: Request, _error: Exception) -> Response:
    return Response(status_code=400)


async def _join_trace(request: Request) -> None:
    """A request with no `traceparent` starts a trace, whatever trace the gateway was started in."""
    set_caller(_route(request), request.headers.get("traceparent", ""))


async def _refused(request: Request, error: Exception) -> Response:
    """Log the refusal without its path or answer, which can hold whatever the caller sent."""
    assert isinstance(error, HTTPException)
    if "route" in request.scope:
        logger.warning("Refused %s with %d", _route(request), error.status_code)
    return await http_exception_handler(request, error)


def _route(request: Request) -> str:
    return f"{request.method} {request.scope['route'].path}"


def run_gateway(settings: Settings, listener: socket.socket) -> None:
    start_logging(settings.home / "logs" / "gateway.log", [settings.webhook_secret or ""])
    server_for(make_app(settings)).run([listener])
