"""Ask the kernel who is at the other end of a loopback connection."""

# This reads all of /proc for each connection, which takes several times as long through pathlib.
# ruff: noqa: PTH115, PTH208

import contextlib
import os
import signal
import socket
import struct
from collections.abc import Iterator
from pathlib import Path

from loopwright.adapters.stack.door.protocols import Refused

# The numbers and layouts are those of netlink(7) and sock_diag(7).
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, _NLMSG_ERROR = 4, 20, 1, 2
_HEADER = struct.Struct("=IHH8x")
_QUERY = struct.Struct("=BBxxi")
_SOCKET_ID = struct.Struct("!HH16s16s4xq")
_ANSWER = struct.Struct("=xB62xII")
_ANY, _TCP_LISTEN = -1, 10

# Only the bubblewrap of a command with `network = true` has both. The command cannot see that process.
_SHARES_THE_NETWORK = {b"--share-net", b"/loopwright/home"}
_OUT_OF_SIGHT = (FileNotFoundError, ProcessLookupError, PermissionError)


def require_owner(connection: socket.socket) -> None:
    """Raise `Refused` unless this process's user made the connection, outside every sandbox.

    A command that shares the network has the owner's uid, and can hide its descriptors or pass them on. So
    while one runs, the socket must be seen in a process outside. The owner's sshd hides its descriptors
    too, which is why that is not asked at other times.
    """
    inode = _owners_socket(connection)
    if any(map(_is_sharing_sandbox, _processes(contained=True))):
        if not any(_holds(process, inode) for process in _processes(contained=False)):
            raise Refused(
                "Sandboxed commands may not use the server. While one runs with `network = true`, nor may "
                "a program that cannot be told apart from it, such as sshd. Try again when it has ended."
            )
    else:
        _owners_socket(connection)  # A sandbox that ended before the search has closed its socket by now.


def _owners_socket(connection: socket.socket) -> int:
    """Return the inode of the other end. An IPv4 query also finds mapped IPv6 and Multipath TCP sockets."""
    (peer, peer_port), (own, own_port) = connection.getpeername(), connection.getsockname()
    query = _QUERY.pack(socket.AF_INET, socket.IPPROTO_TCP, _ANY)
    query += _SOCKET_ID.pack(peer_port, own_port, socket.inet_aton(peer), socket.inet_aton(own), _ANY)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(_HEADER.pack(_HEADER.size + len(query), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST) + query)
        answer = kernel.recv(4096)
    if _HEADER.unpack_from(answer)[1] == _NLMSG_ERROR:
        raise Refused("The kernel's sock_diag does not say who made the connection.")
    state, uid, inode = _ANSWER.unpack_from(answer, _HEADER.size)
    # A closed socket has the inode 0 and may pass for root's. With no match, a listener may be the answer.
    if not inode or state == _TCP_LISTEN:
        raise ConnectionResetError
    if uid != os.geteuid():
        raise Refused("Only the user who started the server may use it.")
    return int(inode)


def _processes(contained: bool) -> Iterator[str]:
    """Yield the /proc folders of the processes in other PID namespaces, or else in ours, newest first."""
    ours = os.readlink("/proc/self/ns/pid")
    for pid in filter(str.isdigit, reversed(os.listdir("/proc"))):
        with contextlib.suppress(*_OUT_OF_SIGHT):
            if (os.readlink(f"/proc/{pid}/ns/pid") != ours) == contained:
                yield f"/proc/{pid}"


def _is_sharing_sandbox(process: str) -> bool:
    """Tell whether this is the first process of such a sandbox. It is the last to end."""
    with contextlib.suppress(*_OUT_OF_SIGHT):
        status = _status(process)
        if status["NSpid"][-1] != "1" or status["State"][0] == "Z":
            return False
        parent = b""
        with contextlib.suppress(*_OUT_OF_SIGHT):
            parent = Path(f"/proc/{status['PPid'][0]}/cmdline").read_bytes()
        # Commands outlive a killed bubblewrap by a moment, so any sandbox that is being killed counts.
        is_killed = int(_status(process)["ShdPnd"][0], 16) >> (signal.SIGKILL - 1) & 1
        return bool(is_killed) or not parent or _SHARES_THE_NETWORK.issubset(parent.split(b"\0"))
    return False


def _status(process: str) -> dict[str, list[str]]:
    lines = Path(process, "status").read_bytes().decode(errors="replace").split("\n")
    return {name: value.split() for name, _, value in (line.partition(":") for line in lines)}


def _holds(process: str, inode: int) -> bool:
    with contextlib.suppress(*_OUT_OF_SIGHT):
        for descriptor in os.listdir(f"{process}/fd"):
            with contextlib.suppress(FileNotFoundError):
                if os.readlink(f"{process}/fd/{descriptor}") == f"socket:[{inode}]":
                    return True
    return False
