"""Runs one program under a small supervisor, so that nothing it starts outlives it or the worker."""

import asyncio
import contextlib
import os
import shlex
import signal
import sys
import tempfile
import time
import uuid
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from typing import IO

from loopwright.adapters.sandbox import sweep
from loopwright.adapters.sandbox.output import OUTPUT_LIMIT, Output, as_text
from loopwright.domain.common.errors import LoopwrightError

# The supervisor's standard input is a lifeline: a pipe that closes when the worker lets go or dies.
# In a sandbox the supervisor is PID 1, so its exit ends every other process there.
# Job control gives the program its own process group, and keeps SIGINT from being ignored in it.
_SUPERVISOR = """
input=$1 abandon=$2; shift 2
exec 2>/dev/null
trap 'exit 137' USR1
set -m
{ read -r _; eval "$abandon"; } >/dev/null &
printf '\\0'
"$@" <&"$input" 2>&1 &
set +m
wait $!
"""
_STARTED = b"\0"
_GRACE_SECONDS = 2


@dataclass(frozen=True)
class Launch:
    """How to start programs in one worktree."""

    wrapper: list[str]
    """The bubblewrap command line. Empty without a sandbox."""
    folder: Path
    environment: dict[str, str]


@dataclass(frozen=True)
class Finished:
    exit_code: int
    output: bytes
    seconds: float
    timed_out: bool


async def supervise(
    launch: Launch, program: list[str], stdin: bytes, timeout: float, limit: int = OUTPUT_LIMIT
) -> Finished:
    output, marker, began = Output(limit), uuid.uuid4().hex, time.monotonic()
    loop = asyncio.get_running_loop()
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(await asyncio.to_thread(_as_file, stdin))
        their_lifeline, lifeline = map(stack.enter_context, _pipe())
        reader, writer = map(stack.enter_context, _pipe())
        with their_lifeline, writer:
            process = await _start(launch, program, marker, source, their_lifeline, writer)
        os.set_blocking(reader.fileno(), False)
        loop.add_reader(reader, _collect, reader, output)
        stack.callback(loop.remove_reader, reader)
        try:
            timed_out = not await _exits(process, timeout)
        finally:
            if not launch.wrapper:
                await asyncio.to_thread(sweep.sweep, marker, process.pid)
            lifeline.close()
            if not await _exits(process, _GRACE_SECONDS):
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            status = await process.wait()
        _collect(reader, output)

    warnings, started, data = output.data().partition(_STARTED)
    if not (started or timed_out):
        raise LoopwrightError(f"Commands cannot start: {as_text(warnings).strip()}. Run `loopwright doctor`.")
    return Finished(status if status >= 0 else 128 - status, data, time.monotonic() - began, timed_out)


async def _start(
    launch: Launch, program: list[str], marker: str, source: IO[bytes], lifeline: FileIO, output: FileIO
) -> asyncio.subprocess.Process:
    abandon = "kill -USR1 $$"
    if not launch.wrapper:
        abandon = f"exec {shlex.join([sys.executable, '-P', sweep.__file__, marker])} $$"
    supervisor = ["bash", "--norc", "-c", _SUPERVISOR, "supervisor", str(source.fileno()), abandon]
    try:
        return await asyncio.create_subprocess_exec(
            *(*launch.wrapper, *supervisor, *program),
            cwd=launch.folder,
            env={**launch.environment, sweep.MARKER: marker},
            stdin=lifeline,
            stdout=output,
            stderr=output,
            pass_fds=[source.fileno()],
            start_new_session=True,
        )
    except OSError as error:
        raise LoopwrightError(f"Commands cannot start: {error}. Check that it is installed.") from error


async def _exits(process: asyncio.subprocess.Process, seconds: float) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await process.wait()
    return process.returncode is not None


def _collect(reader: FileIO, output: Output) -> None:
    chunk = reader.read(1024 * 1024)  # as much as a pipe can hold
    if chunk:
        output.add(chunk)
    elif chunk is not None:
        asyncio.get_running_loop().remove_reader(reader)


def _pipe() -> tuple[FileIO, FileIO]:
    read, write = os.pipe()
    return FileIO(read, "r"), FileIO(write, "w")


def _as_file(data: bytes) -> IO[bytes]:
    file = tempfile.TemporaryFile()  # noqa: SIM115 - the caller closes it
    file.write(data)
    file.seek(0)
    return file
