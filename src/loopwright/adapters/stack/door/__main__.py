"""`door BWRAP GRPC_PORT UI_PORT SERVER...` runs the server behind the door, and ends when the server does.

`door BWRAP` only tries what a door needs of this system, and says what is missing.
"""

import contextlib
import functools
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from loopwright.adapters.sandbox.namespaces import TCP, sockets_in
from loopwright.adapters.stack.door.peers import require_owner
from loopwright.adapters.stack.door.protocols import Refused, admit_grpc, admit_web, forbidden, read_head

_HOST = "127.0.0.1"
_ISOLATION = ("--unshare-user", "--unshare-net", "--die-with-parent", "--dev-bind", "/", "/")
# `--die-with-parent` misses a parent that dies while bubblewrap starts. So the server waits for a line from
# the door, and does not start if the pipe closes first.
_HANDSHAKE = 'echo $$; read -r _ && exec "$@" </dev/null >&2'
_SPARE_SOCKETS = 32
_CHUNK_BYTES = 65536
_HEAD_SECONDS = 30
_PAUSE_SECONDS = 0.01


class Server:
    """A program in a network namespace of its own. It is killed when the thread that starts it ends."""

    def __init__(self, bwrap: str, command: Sequence[str]) -> None:
        self.process = subprocess.Popen(
            [bwrap, *_ISOLATION, "/bin/sh", "-c", _HANDSHAKE, "server", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            close_fds=False,  # The server shares the slot's lock, so no second one opens its database.
        )
        assert self.process.stdin and self.process.stdout
        if not (pid := self.process.stdout.readline()):
            raise OSError(f"{bwrap} cannot make a network namespace")
        self._pid, self._lock = int(pid), threading.Lock()
        self._namespace = os.open(f"/proc/{self._pid}/ns/net", os.O_RDONLY)
        self.process.stdin.write(b"\n")
        self._spare = sockets_in(self._namespace, [TCP] * _SPARE_SOCKETS)

    def connect(self, port: int) -> socket.socket:
        with self._lock:
            self._spare = self._spare or sockets_in(self._namespace, [TCP] * _SPARE_SOCKETS)
            inside = self._spare.pop()
        if error := inside.connect_ex((_HOST, port)):
            inside.close()
            raise OSError(error, os.strerror(error))
        return inside

    def await_port(self, port: int) -> None:
        while self.process.poll() is None:
            with contextlib.suppress(ConnectionError), self.connect(port):
                return
            time.sleep(_PAUSE_SECONDS)
        sys.exit(self.process.returncode)

    def terminate(self, *_: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(self._pid, signal.SIGTERM)


def serve(bwrap: str, grpc_port: int, ui_port: int, command: Sequence[str]) -> int:
    """The ports have the same numbers on both sides, and open outside once they answer inside."""
    server = Server(bwrap, command)
    signal.signal(signal.SIGTERM, server.terminate)
    for port, admit in ((grpc_port, admit_grpc), (ui_port, admit_web)):
        server.await_port(port)
        _in_thread(_accept, socket.create_server((_HOST, port)), server, admit)
    return server.process.wait()


def try_door(bwrap: str) -> int:
    with (
        socket.create_server((_HOST, 0)) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as accepted,
    ):
        require_owner(accepted)
    return Server(bwrap, ["/bin/sh", "-c", ":"]).process.wait()


def _accept(listener: socket.socket, server: Server, admit: Callable[[bytes], bytes]) -> None:
    while True:
        try:
            _in_thread(_answer, listener.accept()[0], server, admit)
        except (OSError, RuntimeError):  # A flood of connections has used up the descriptors or the threads.
            time.sleep(_PAUSE_SECONDS)


def _answer(client: socket.socket, server: Server, admit: Callable[[bytes], bytes]) -> None:
    with client, contextlib.suppress(OSError):
        try:
            client.settimeout(_HEAD_SECONDS)
            require_owner(client)  # Before reading, or the peer could choose when it is looked at.
            opening = admit(read_head(_chunks(client)))
        except Refused as refusal:
            _refuse(client, refusal)
            return
        client.settimeout(None)
        with server.connect(client.getsockname()[1]) as inside:
            for each in (client, inside):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            inside.sendall(opening)
            replies = _in_thread(_relay, inside, client)
            _relay(client, inside)
            replies.join()


def _refuse(client: socket.socket, refusal: Refused) -> None:
    client.sendall(forbidden(refusal))
    _log_once(str(refusal))
    client.shutdown(socket.SHUT_WR)
    for _ in _chunks(client):  # Closing with bytes unread would reset the connection, and lose the answer.
        pass


@functools.cache
def _log_once(reason: str) -> None:
    """A gRPC client cannot show the reason. Once is enough, and keeps a stranger from filling the disk."""
    print(f"The door refused a connection. {reason}", file=sys.stderr)


def _relay(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        for chunk in _chunks(source):
            target.sendall(chunk)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def _chunks(source: socket.socket) -> Iterator[bytes]:
    while chunk := source.recv(_CHUNK_BYTES):
        yield chunk


def _in_thread(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def main(bwrap: str, *arguments: str) -> int | str:
    try:
        if not arguments:
            return try_door(bwrap)
        grpc_port, ui_port, *command = arguments
        return serve(bwrap, int(grpc_port), int(ui_port), command)
    except (OSError, Refused) as error:
        return f"The door failed: {error}"


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
