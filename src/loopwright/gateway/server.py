"""Listening."""

import socket

import uvicorn

from loopwright.domain.errors import LoopwrightError
from loopwright.gateway.app import make_app
from loopwright.settings import Settings
from loopwright.telemetry.logs import start_logging


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        raise LoopwrightError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another --port or --host."
        ) from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run_gateway(settings: Settings, listener: socket.socket) -> None:
    """Until the process is told to stop."""
    start_logging(settings.home / "logs" / "gateway.log", [settings.webhook_secret or ""])
    config = uvicorn.Config(
        make_app(settings),
        log_config=None,
        log_level="warning",
        server_header=False,
        timeout_graceful_shutdown=10,
    )
    uvicorn.Server(config).run([listener])
