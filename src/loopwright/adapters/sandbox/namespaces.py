"""Makes sockets that belong to a sandbox's network namespace, for use by a process outside it.

A socket stays in the namespace where it was made. So its holder can listen or connect in there, and no
program has to run in the sandbox to relay the bytes. Entering a namespace cannot be undone, and a process
with threads may not do it, so this file also runs as a small program that forks for each request.
"""

import ctypes
import fcntl
import os
import signal
import socket
import sys
import threading
from collections.abc import Sequence

SocketKind = tuple[socket.AddressFamily, socket.SocketKind]
TCP: SocketKind = (socket.AF_INET, socket.SOCK_STREAM)
UDP: SocketKind = (socket.AF_INET, socket.SOCK_DGRAM)

_NS_GET_USERNS = 0xB701
_MADE = b"made"
_MESSAGE_BYTES = 4096
_TIMEOUT_SECONDS = 60

_lock = threading.Lock()
_helper: socket.socket | None = None


def open_namespace(pid: int, inode: int) -> int:
    """Open the network namespace that bubblewrap's `--info-fd` names. The inode shows up a reused pid."""
    namespace = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
    if os.fstat(namespace).st_ino != inode:
        os.close(namespace)
        raise ProcessLookupError(f"process {pid} has ended")
    return namespace


def sockets_in(namespace: int, kinds: Sequence[SocketKind]) -> list[socket.socket]:
    """Return a new socket of each kind, up to 250. This blocks for a moment, and raises OSError."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours:
        with theirs:
            _ask(bytes(number for kind in kinds for number in kind), [namespace, theirs.fileno()])
        ours.settimeout(_TIMEOUT_SECONDS)
        answer, descriptors, _, _ = socket.recv_fds(ours, _MESSAGE_BYTES, len(kinds))
    made = [socket.socket(fileno=descriptor) for descriptor in descriptors]
    if answer != _MADE or len(made) != len(kinds):
        raise OSError(f"cannot enter the sandbox's network namespace: {answer.decode() or 'no answer'}")
    for each in made:
        each.set_inheritable(False)
    return made


def _ask(request: bytes, descriptors: list[int]) -> None:
    global _helper
    with _lock:
        try:
            _helper = _helper or _start_helper()
            socket.send_fds(_helper, [request], descriptors)
        except ConnectionError:  # Something has killed the helper.
            _helper = _start_helper()
            socket.send_fds(_helper, [request], descriptors)


def _start_helper() -> socket.socket:
    """The helper ends when this process does, since its standard input then closes."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        actions = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)]
        os.posix_spawn(sys.executable, [sys.executable, "-IS", __file__], {}, file_actions=actions)
    return ours


def _serve() -> None:
    os.setsid()  # `posix_spawn` cannot do this in a Python that was built for an old glibc, as conda's is.
    os.closerange(1, os.sysconf("SC_OPEN_MAX"))  # It must not hold its parent's locks and pipes open.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests, setns = socket.socket(fileno=0), ctypes.CDLL(None, use_errno=True).setns
    while (received := socket.recv_fds(requests, _MESSAGE_BYTES, 2))[0]:
        request, (namespace, answers) = received[:2]
        if os.fork() == 0:
            answer = socket.socket(fileno=answers)
            try:
                # Only a process in the user namespace that owns a network namespace may enter it.
                if setns(fcntl.ioctl(namespace, _NS_GET_USERNS), 0) or setns(namespace, 0):
                    raise OSError(os.strerror(ctypes.get_errno()))
                made = [socket.socket(*kind) for kind in zip(request[::2], request[1::2], strict=True)]
                socket.send_fds(answer, [_MADE], [each.fileno() for each in made])
            except OSError as error:
                answer.send(str(error).encode())
            finally:
                os._exit(0)
        os.close(namespace)
        os.close(answers)


if __name__ == "__main__":
    _serve()
