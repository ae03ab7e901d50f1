"""Runs a test's HTTP server in a thread."""

import contextlib
import socket
import threading


def start(server):
    threading.Thread(target=server.serve_forever, daemon=True).start()


def stop(server):
    with contextlib.suppress(OSError):  # On Linux this wakes the server, so it need not poll often.
        server.socket.shutdown(socket.SHUT_RDWR)
    server.shutdown()
    server.server_close()
