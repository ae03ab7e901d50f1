"""A server on the owner's loopback, and a project whose tests need it."""

import contextlib
import socket

PYTEST = "python -m pytest -q -p no:cacheprovider"


@contextlib.contextmanager
def listening():
    """The kernel accepts the connections, so nothing needs to serve them."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


def connecting(port):
    return f"bash -c 'exec 3<>/dev/tcp/127.0.0.1/{port}'"
