"""`python landlock.py PORT,PORT PROGRAM...` runs a program that cannot connect to these TCP ports.

It needs Linux 6.7 with Landlock on. Elsewhere the program runs without the restriction.
"""

import ctypes
import os
import signal
import struct
import sys

_CREATE, _ADD_RULE, _RESTRICT = 444, 445, 446
_CONNECT_TCP, _PORT_RULE, _NO_NEW_PRIVILEGES = 2, 2, 38


def supported() -> bool:
    return sys.platform == "linux" and bool(ctypes.CDLL(None).syscall(_CREATE, None, 0, 1) >= 4)


def _close(ports: set[int]) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    rules = libc.syscall(_CREATE, struct.pack("QQ", 0, _CONNECT_TCP), 16, 0)
    for port in set(range(65536)) - ports:  # Landlock's rules can only allow, so allow every other port.
        libc.syscall(_ADD_RULE, rules, _PORT_RULE, struct.pack("QQ", _CONNECT_TCP, port), 0)
    if libc.prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0) or libc.syscall(_RESTRICT, rules, 0):
        sys.exit(f"Landlock failed: {os.strerror(ctypes.get_errno())}")


if __name__ == "__main__":
    _close({int(port) for port in sys.argv[1].split(",")})
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # The program must not inherit Python's ignoring of it.
    os.execv(sys.argv[2], sys.argv[2:])
