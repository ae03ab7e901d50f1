"""Serves an ASGI app on a socket of this machine."""

import socket

import uvicorn
from starlette.types import ASGIApp

from loopwright.domain.common.errors import LoopwrightError


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        raise LoopwrightError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another address or --port."
        ) from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def server_for(app: ASGIApp) -> uvicorn.Server:
    """It logs no request, since a URL may hold a token."""
    config = uvicorn.Config(
        app, log_config=None, log_level="warning", server_header=False, timeout_graceful_shutdown=10
    )
    return uvicorn.Server(config)
