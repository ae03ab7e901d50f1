"""Ends every process that an unsandboxed command started. If the worker dies, this runs as a program."""

import contextlib
import os
import sys

import psutil

MARKER = "LOOPWRIGHT_COMMAND"
"""Descendants inherit this variable, so they can be found after they leave the command's session."""


def sweep(marker: str, session: int) -> None:
    killed: set[psutil.Process] = set()
    while found := members(marker, session) - killed:  # Repeat, since one may have forked meanwhile.
        for process in found:
            with contextlib.suppress(psutil.Error):
                process.kill()
        killed |= found


def members(marker: str, session: int) -> set[psutil.Process]:
    found = set()
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process in found:
                continue
            if os.getsid(pid) == session or process.environ().get(MARKER) == marker:
                found |= {process, *process.children(recursive=True)}
    return found - {psutil.Process()}


if __name__ == "__main__":
    sweep(sys.argv[1], int(sys.argv[2]))
