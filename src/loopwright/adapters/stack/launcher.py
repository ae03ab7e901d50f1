"""Start, find and stop a home's Temporal server and worker."""

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping

import psutil
from filelock import FileLock

from loopwright.adapters.llm.credentials import KEY_VARIABLE, require_extra
from loopwright.adapters.sandbox.backends import sandboxes
from loopwright.adapters.stack.identity import WorkerIdentity, review
from loopwright.adapters.stack.server import NAMESPACE, ServerRecord, start_server
from loopwright.adapters.stack.slot import ProcessRecord, ProcessSlot
from loopwright.adapters.stack.tools import Progress, find_temporal
from loopwright.domain.common.base import Record
from loopwright.domain.common.errors import LoopwrightError
from loopwright.settings import Settings
from loopwright.telemetry.config import read_export

TASK_QUEUE = "loopwright"

# The worker reads every other setting for itself, so that one command's flags do not outlive it.
PATH_SETTINGS = ("home", "cache", "temporal_path", "bwrap_path")


class StackInfo(Record):
    address: str
    ui: str | None = None
    namespace: str
    task_queue: str
    server_pid: int | None = None
    worker_pid: int | None = None
    has_key: bool
    """This is also true with a key command or a cloud provider."""


class WorkerRecord(ProcessRecord):
    address: str
    identity: WorkerIdentity
    foreground: bool = False


class Stack:
    """The stack of `settings.home`. A worker that it starts inherits `environ`."""

    is_embedded = True
    absence = "The stack is not running; `loopwright up` starts it."

    def __init__(self, settings: Settings, environ: Mapping[str, str] | None = None) -> None:
        self._settings = settings
        self._environ = os.environ if environ is None else environ
        self._home = settings.home.absolute()
        self.server = ProcessSlot(self._home, "server", ServerRecord)
        self.worker = ProcessSlot(self._home, "worker", WorkerRecord)
        self._stopped = self._home / "stack" / "stopped"  # It exists from a `down` to the next start.

    def find(self) -> StackInfo | None:
        """Return the stack if both processes are serving."""
        server, worker = self.server.ready(), self.worker.ready()
        if server is None or worker is None or worker.address != server.address:
            return None
        return StackInfo(
            address=server.address,
            ui=server.ui,
            namespace=NAMESPACE,
            task_queue=TASK_QUEUE,
            server_pid=server.pid,
            worker_pid=worker.pid,
            has_key=worker.identity.has_credentials,
        )

    def task_queue(self, store: str) -> str:
        return TASK_QUEUE

    def ports(self) -> list[int]:
        """Return every port that the server listens on, even internal ones."""
        if server := self.server.alive():
            with contextlib.suppress(psutil.Error):
                sockets = psutil.Process(server.pid).net_connections("tcp")
                return [each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN]
        return []

    def up(self, progress: Progress | None = None, restart: bool = False) -> StackInfo:
        """Start whatever is not running. `restart` replaces the worker even if it is."""
        with self._launching():
            return self._start(progress or _say_nothing, restart)

    def revive(self, progress: Progress | None = None) -> StackInfo | None:
        with self._launching():
            return None if self.stopped_by_user else self._start(progress or _say_nothing)

    @property
    def stopped_by_user(self) -> bool:
        return self._stopped.exists()

    def allow_revival(self) -> None:
        with self._launching():
            self._stopped.unlink(missing_ok=True)

    def down(self) -> None:
        """Stop both processes. Runs are kept, and go on at the next `up`."""
        if (self._home / "stack").is_dir():
            with self._launching():
                self._stopped.touch()
                self.worker.stop()
                self.server.stop()

    def take_over(self, progress: Progress | None = None) -> str:
        """Make this process the home's worker for life, and return the server's address."""
        say = progress or _say_nothing
        caller = WorkerIdentity.of(self._settings, self._environ)
        with self._launching():
            if (worker := self.worker.alive()) and worker.foreground:
                raise LoopwrightError(
                    f"`loopwright worker` is already running for this home (pid {worker.pid}). Stop it first."
                )
            server = self._ensure_server(say)
            self._retire_worker(caller, say)
            self._claim_worker(server.address)
            return server.address

    def _claim_worker(self, address: str) -> int:
        lock, identity = self.worker.claim(), WorkerIdentity.of(self._settings, self._environ)
        self.worker.write(WorkerRecord(pid=os.getpid(), address=address, identity=identity, foreground=True))
        return lock

    @contextlib.contextmanager
    def _launching(self) -> Iterator[None]:
        """Let one command at a time start or stop things."""
        try:
            for folder in (self._home, self._home / "stack", self._home / "logs"):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._home.chmod(0o700)
            with FileLock(self._home / "stack" / "launch.lock"):
                yield
        except OSError as error:
            raise LoopwrightError(
                f"Cannot use {self._home} as the home: {error}\n"
                "Check its permissions and free space, or set LOOPWRIGHT_HOME to another folder."
            ) from None

    def _start(self, say: Progress, restart: bool = False) -> StackInfo:
        caller = WorkerIdentity.of(self._settings, self._environ)
        server = self._ensure_server(say)
        if restart or not self._keeps_worker(server, caller, say):
            self._start_worker(server, caller, say)
        self.worker.await_start(self.worker.ready)
        if info := self.find():
            return info
        raise (self.worker if self.server.alive() else self.server).failure("stopped while starting")

    def _ensure_server(self, say: Progress) -> ServerRecord:
        from loopwright.adapters.store.database import check_store  # SQLAlchemy is slow to load.

        check_store(self._home, None)  # Check first: an older version must not stop a newer one's worker.
        self._stopped.unlink(missing_ok=True)
        if server := self.server.ready():
            return server
        temporal = find_temporal(self._settings, say)
        say("Starting the Temporal server")
        return start_server(self.server, temporal)

    def _keeps_worker(self, server: ServerRecord, caller: WorkerIdentity, say: Progress) -> bool:
        worker = self.worker.alive()
        if worker is None or worker.address != server.address:
            return False
        replace, message = review(worker.identity, caller)
        if message:
            say(message)
        return not replace

    def _retire_worker(self, caller: WorkerIdentity, say: Progress) -> None:
        require_extra(self._settings.provider)
        try:
            sandboxes(self._settings)[self._settings.sandbox].probe(say)
        except LoopwrightError:
            say("Warning: no sandbox works here. `loopwright doctor` gives the cause and the remedies.")
        if (last := self.worker.last()) and last.identity.has_credentials and not caller.has_credentials:
            say(
                "Warning: the last worker had an API key, and this shell has none to give the new one. "
                f"Set {KEY_VARIABLE}, then run `loopwright up`."
            )
        if last and last.identity.telemetry and not caller.telemetry:
            say("Warning: the last worker had OTEL_* variables. This shell has none, so nothing is exported.")
        try:
            read_export(self._environ)
        except LoopwrightError as error:
            say(f"Warning: telemetry is off. {error}")
        self.worker.stop()

    def _start_worker(self, server: ServerRecord, caller: WorkerIdentity, say: Progress) -> None:
        self._retire_worker(caller, say)
        say("Starting the worker")
        environ = {
            **self._environ,
            **path_variables(self._settings),
            # The worker's record states these two, so they must match.
            "LOOPWRIGHT_PROVIDER": self._settings.provider,
            "LOOPWRIGHT_API_KEY_COMMAND": self._settings.api_key_command or "",
        }
        command = [sys.executable, "-P", "-m", "loopwright.workers", server.address]
        pid = self.worker.spawn(lambda lock: [*command, str(lock)], environ)
        self.worker.write(WorkerRecord(pid=pid, address=server.address, identity=caller))


def path_variables(settings: Settings) -> dict[str, str]:
    paths = {name: getattr(settings, name) for name in PATH_SETTINGS}
    return {f"LOOPWRIGHT_{name.upper()}": str(path.absolute()) for name, path in paths.items() if path}


def _say_nothing(_message: str) -> None:
    pass
