"""A slot holds at most one process of a home, such as its server.

The process holds a file lock until it dies. Liveness is read from the lock, because a pid may
belong to a zombie or, after a reboot, to another process. The lock is a plain `flock`, because
`filelock` cannot hand one to a child.
"""

import contextlib
import fcntl
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import ValidationError

from loopwright.domain.common.base import Record
from loopwright.domain.common.errors import LoopwrightError
from loopwright.telemetry.logs import LOG_BYTES, readable

START_SECONDS = 120
_STOP_SECONDS = 10
_TAIL_LINES = 20


class ProcessRecord(Record):
    pid: int


R = TypeVar("R", bound=ProcessRecord)


class ProcessSlot(Generic[R]):
    """Anyone may read a slot. Only the holder of the home's launch lock may claim, spawn or stop."""

    def __init__(self, home: Path, name: str, record_type: type[R]) -> None:
        self.home = home
        self.name = name
        self.log = home / "logs" / f"{name}.log"
        self._record_type = record_type
        self._lock = home / "stack" / f"{name}.lock"
        self._record = self._lock.with_suffix(".json")
        self._ready = self._lock.with_suffix(".ready")
        self._log_start = 0

    def last(self) -> R | None:
        """Return the slot's latest process, dead or alive."""
        try:
            return self._record_type.model_validate_json(self._record.read_bytes())
        except (OSError, ValidationError):
            return None

    def alive(self) -> R | None:
        record = self.last()
        # A dying process shows as a zombie a moment before its last thread lets go of the lock.
        return record if record and self._is_held() and not _has_exited(record.pid) else None

    def ready(self) -> R | None:
        return self.alive() if self._ready.exists() else None

    def mark_ready(self) -> None:
        self._ready.touch()

    def claim(self) -> int:
        """Take the empty slot. It stays taken while the returned descriptor, or a copy, is open."""
        self._ready.unlink(missing_ok=True)
        lock = os.open(self._lock, os.O_RDWR | os.O_CREAT, 0o600)
        if not _wait_for(lambda: _try_lock(lock, fcntl.LOCK_EX), _STOP_SECONDS):
            os.close(lock)
            raise LoopwrightError(
                f"An unknown process holds {self._lock}. Find it with `lsof` on that file, and stop it."
            )
        self._record.unlink(missing_ok=True)
        return lock

    def write(self, record: R) -> None:
        draft = self._record.with_suffix(".draft")
        draft.write_text(record.model_dump_json())
        draft.replace(self._record)

    def spawn(self, command: Callable[[int], Sequence[str]], environ: Mapping[str, str]) -> int:
        """Start `command(lock descriptor)` away from the caller's terminal, folder and pipes."""
        if self.log.exists() and self.log.stat().st_size > LOG_BYTES:
            self.log.replace(f"{self.log}.1")
        lock = self.claim()
        try:
            with self.log.open("ab") as log:
                self._log_start = log.tell()
                process = subprocess.Popen(
                    command(lock),
                    env=environ,
                    cwd=self.home,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[lock],
                    start_new_session=True,
                )
        finally:
            os.close(lock)
        # A caller that outlives the process would otherwise collect zombies.
        threading.Thread(target=process.wait, daemon=True).start()
        return process.pid

    def await_start(self, has_started: Callable[[], object]) -> None:
        if not _wait_for(lambda: has_started() or not self.alive(), START_SECONDS):
            self.stop()
            raise self.failure(f"did not start within {START_SECONDS} seconds")
        if not self.alive():
            raise self.failure("stopped while starting")

    def failure(self, what: str) -> LoopwrightError:
        logged = self.log.read_bytes() if self.log.exists() else b""
        start = self._log_start if self._log_start <= len(logged) else 0  # The log may have rotated.
        text = "\n".join(map(readable, logged[start:].decode(errors="replace").splitlines()[-_TAIL_LINES:]))
        tail = "".join(f"  {line}\n" for line in text.splitlines()[-_TAIL_LINES:])
        return LoopwrightError(
            f"The {self.name} {what}. The end of {self.log}:\n{tail}"
            "Put that right, then run `loopwright up`. `loopwright doctor` checks the usual causes."
        )

    def stop(self) -> None:
        for stop_signal in (signal.SIGTERM, signal.SIGKILL):
            if record := self.alive():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(record.pid, stop_signal)
                _wait_for(lambda: not self._is_held(), _STOP_SECONDS)

    def _is_held(self) -> bool:
        # The lock is shared, so that two readers do not mistake each other for the process.
        return is_locked(self._lock, fcntl.LOCK_SH)


def is_locked(path: Path, kind: int) -> bool:
    """Tell whether a lock of this kind would have to wait."""
    try:
        with path.open("rb") as lock:
            return not _try_lock(lock.fileno(), kind)
    except FileNotFoundError:
        return False


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _has_exited(pid: int) -> bool:
    with contextlib.suppress(OSError):  # Every command asks this, and psutil is slow to load.
        return b"\nState:\tZ" in Path(f"/proc/{pid}/status").read_bytes()
    import psutil

    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _wait_for(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True
