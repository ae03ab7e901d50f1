"""The gateway, put together."""

import logging
from importlib.metadata import version

from fastapi import Depends, FastAPI, Request
from fastapi.responses import JSONResponse, Response
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from loopwright.client import LoopwrightError
from loopwright.client.home import Home
from loopwright.gateway import api, github
from loopwright.gateway.firing import Gate
from loopwright.gateway.observing import join_trace, log_refusal
from loopwright.settings import Settings

logger = logging.getLogger(__name__)


def make_app(settings: Settings) -> FastAPI:
    app = FastAPIOffline(
        title="loopwright",
        version=version("loopwright"),
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},  # or the page calls a validator on the internet
        exception_handlers={
            LoopwrightError: _unavailable,
            ClientDisconnect: _gone,
            HTTPException: log_refusal,
        },
        dependencies=[Depends(join_trace)],
    )
    app.state.gate = Gate(Home(settings.home), settings.webhook_secret, settings.fires_per_hour)
    app.get("/health")(health)
    app.include_router(api.router)
    app.include_router(github.router)
    return app


async def health() -> dict[str, str]:
    """Answers while the gateway is up."""
    return {"status": "ok"}


async def _unavailable(_request: Request, error: Exception) -> Response:
    """The routes have judged the request by now, so the fault is on this side."""
    logger.error("Could not serve a request: %s", error)
    return JSONResponse({"detail": str(error)}, 503, {"Retry-After": "5"})


async def _gone(_request: Request, _error: Exception) -> Response:
    return Response(status_code=400)
