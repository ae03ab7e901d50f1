"""Ends all that an unsandboxed command started. Also run as a program, if the worker dies first."""

import contextlib
import os
import sys

import psutil

MARKER = "LOOPWRIGHT_COMMAND"
"""A variable that descendants inherit, which finds them after they leave the command's session."""


def sweep(marker: str, session: int) -> None:
    killed: set[psutil.Process] = set()
    while found := _members(marker, session) - killed:  # again, for any that forked meanwhile
        for process in found:
            with contextlib.suppress(psutil.Error):
                process.kill()
        killed |= found


def _members(marker: str, session: int) -> set[psutil.Process]:
    members = set()
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process not in members and (
                os.getsid(pid) == session or process.environ().get(MARKER) == marker
            ):
                members |= {process, *process.children(recursive=True)}
    return members - {psutil.Process()}


if __name__ == "__main__":
    sweep(sys.argv[1], int(sys.argv[2]))
