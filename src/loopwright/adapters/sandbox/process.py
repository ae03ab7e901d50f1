"""Runs one program under a small supervisor, so that nothing it starts outlives it or the worker."""

import asyncio
import contextlib
import os
import shlex
import signal
import sys
import time
import uuid
from collections.abc import Awaitable, Callable
from io import FileIO
from typing import IO, Any

from loopwright.adapters.host.files import unnamed_file
from loopwright.adapters.sandbox import sweep
from loopwright.adapters.sandbox.contract import (
    OUTPUT_LIMIT,
    Input,
    LateInput,
    LaunchConfig,
    ProcessResult,
    Watch,
)
from loopwright.adapters.sandbox.disk_watch import DiskWatch
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.verify.output import without_escapes
from loopwright.domain.workspace.disk import tells_of_a_full_disk

# The supervisor's standard input is a lifeline: a pipe that closes when the call ends or the worker dies.
# Its first line says that the sandbox is ready, and gives any limit on a file's size, in KiB.
# In a sandbox the supervisor is PID 1, so its exit ends every other process there.
# Job control gives the program its own process group, and keeps SIGINT from being ignored in it.
_SUPERVISOR = """
input=$1 abandon=$2; shift 2
exec 2>/dev/null
read -r largest || exit
[ -z "$largest" ] || ulimit -f "$largest"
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


class CappedOutput:
    """Keeps the start and the end of a program's output, within a fixed size."""

    def __init__(self, limit: int, watch: Watch | None = None) -> None:
        self._limit, self._dropped, self.watch = limit, 0, watch
        self._head, self._tail = bytearray(), bytearray()

    def add(self, chunk: bytes) -> None:
        if self.watch:  # What comes before the mark is the sandbox's own.
            self.watch.printed(chunk if _STARTED in self._head else chunk.partition(_STARTED)[2])
        room = self._limit // 2 - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        excess = max(0, len(self._head) + len(self._tail) - self._limit)
        del self._tail[:excess]
        self._dropped += excess

    def data(self) -> bytes:
        mark = f"\n[... {self._dropped} bytes of output left out ...]\n" if self._dropped else ""
        return b"".join((self._head, mark.encode(), self._tail))


def as_text(data: bytes) -> str:
    """Decode output into text that JSON and every database accept, and that has no escape codes."""
    return without_escapes(data.decode(errors="replace")).replace("\0", "\ufffd")


async def supervise(
    launch: LaunchConfig,
    program: list[str],
    stdin: Input,
    timeout: float,
    limit: int = OUTPUT_LIMIT,
    attach: Callable[[FileIO], Awaitable[None]] | None = None,
) -> ProcessResult:
    """`attach` is given what bubblewrap says of the new sandbox, and the program waits until it returns."""
    output, marker, began = CappedOutput(limit, launch.watch), uuid.uuid4().hex, time.monotonic()
    loop = asyncio.get_running_loop()
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(unnamed_file())
        their_lifeline, lifeline = map(stack.enter_context, _pipe())
        reader, writer = map(stack.enter_context, _pipe())
        info, their_info = map(stack.enter_context, _pipe())
        with their_lifeline, writer, their_info:
            pipes = (their_lifeline, writer, their_info if attach else None)
            process = await _start(launch, program, marker, source, *pipes)
        os.set_blocking(reader.fileno(), False)
        loop.add_reader(reader, _collect, reader, output)
        stack.callback(loop.remove_reader, reader)
        watch = DiskWatch(launch, marker, process.pid)
        try:
            try:
                if attach:
                    await attach(info)
                if not isinstance(stdin, bytes):
                    stdin, output.watch = await _late(stdin, process)
                    began = time.monotonic()
                source.write(stdin)
                source.seek(0)
                stack.enter_context(watch)
                lifeline.write(f"{watch.file_limit}\n".encode())
            except OSError as error:
                lifeline.close()
                output.add(f"{error}\n".encode())
            expiry = launch.expiry or loop.create_future()
            timed_out = not await _exits(process, timeout, watch.stopped, expiry) or expiry.done()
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
        status = status if status >= 0 else 128 - status
        no_room = await watch.outcome(status, data)

    if not (started or timed_out):
        if launch.disk and tells_of_a_full_disk(as_text(warnings)):
            raise launch.disk.error()
        raise LoopwrightError(f"Commands cannot start: {as_text(warnings).strip()}. Run `loopwright doctor`.")
    return ProcessResult(status, data, time.monotonic() - began, timed_out, no_room=no_room)


async def _start(
    launch: LaunchConfig,
    program: list[str],
    marker: str,
    source: IO[bytes],
    lifeline: FileIO,
    output: FileIO,
    info: FileIO | None,
) -> asyncio.subprocess.Process:
    abandon = "kill -USR1 $$"
    if not launch.wrapper:
        abandon = f"exec {shlex.join([sys.executable, '-P', sweep.__file__, marker])} $$"
    supervisor = ["bash", "--norc", "-c", _SUPERVISOR, "supervisor", str(source.fileno()), abandon]
    try:
        return await asyncio.create_subprocess_exec(
            *(*launch.wrapper, *(("--info-fd", str(info.fileno())) if info else ()), *supervisor, *program),
            cwd=launch.folders.tree,
            env={**launch.environment, sweep.MARKER: marker},
            stdin=lifeline,
            stdout=output,
            stderr=output,
            pass_fds=[file.fileno() for file in (source, info) if file],
            start_new_session=True,
        )
    except OSError as error:
        raise LoopwrightError(f"Commands cannot start: {error}. Check that it is installed.") from error


async def _late(awaited: LateInput, process: asyncio.subprocess.Process) -> tuple[bytes, Watch | None]:
    await _exits(process, None, awaited)
    if not awaited.done():
        raise ProcessLookupError("the sandbox has ended")
    return awaited.result()


async def _exits(
    process: asyncio.subprocess.Process, seconds: float | None, *stops: asyncio.Future[Any]
) -> bool:
    """Tell whether the process ends in time, or is to be stopped for another reason."""
    ended: asyncio.Future[Any] = asyncio.ensure_future(process.wait())
    try:
        done, _ = await asyncio.wait([ended, *stops], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        ended.cancel()
    return bool(done) or process.returncode is not None


def _collect(reader: FileIO, output: CappedOutput) -> None:
    chunk = reader.read(1024 * 1024)  # A pipe holds no more than this.
    if chunk:
        output.add(chunk)
    elif chunk is not None:
        asyncio.get_running_loop().remove_reader(reader)


def _pipe() -> tuple[FileIO, FileIO]:
    read, write = os.pipe()
    return FileIO(read, "r"), FileIO(write, "w")
