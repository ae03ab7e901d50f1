"""Start, find and stop a home's Temporal server and worker."""

import contextlib
import fcntl
import os
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from loopwright.adapters.llm.credentials import (
    KEY_VARIABLE,
    NO_KEY_VARIABLE,
    calls_claude,
    model_variables,
    require_extra,
    require_variables,
)
from loopwright.adapters.stack.identity import (
    RestartDecision,
    WorkerIdentity,
    differences,
    objection,
    review,
    with_printed_key,
)
from loopwright.adapters.stack.server import NAMESPACE, ServerRecord, find_door, may_be_open, start_server
from loopwright.adapters.stack.slot import ProcessRecord, ProcessSlot, is_locked
from loopwright.adapters.stack.tools import Progress, find_temporal
from loopwright.domain.common.base import Record
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.llm.access import Access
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
    """This is also true with a key command or a cloud provider, and if the settings call no Claude model."""
    temporal_cli: str | None = None
    """The `temporal` program that runs the server. A fetched one is not on PATH."""


class WorkerRecord(ProcessRecord):
    address: str
    identity: WorkerIdentity
    foreground: bool = False
    awaited: WorkerIdentity | None = None
    """A worker without credentials remembers here which ones the unfinished work was started with."""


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
        self._admitted = self._home / "stack" / "admitted.lock"  # Clients share it while they start runs.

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
            has_key=worker.identity.has_credentials or not calls_claude(self._settings),
            temporal_cli=server.program,
        )

    def needs_a_door(self) -> bool:
        """Tell whether a server is running open, unless that is by the user's present choice."""
        server = self.server.ready()
        if server is None or server.door:
            return False
        return server.door is None or not may_be_open(self._settings)

    def task_queue(self, store: str) -> str:
        return TASK_QUEUE

    def ports(self) -> list[int]:
        """Return the ports of this machine that no sandbox may reach. Without a door, that is several."""
        if (server := self.server.last()) and server.door:
            return [server.ports["port"], server.ports["ui-port"]]  # A dead server comes back on the same.
        if server := self.server.alive():
            import psutil

            with contextlib.suppress(psutil.Error):
                sockets = psutil.Process(server.pid).net_connections("tcp")
                return [each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN]
        return []

    def up(self, progress: Progress | None = None, restart: bool = False) -> StackInfo:
        """Start whatever is not running, and give the worker this caller's credentials if that moves no work.

        `restart` replaces the worker in any case, and so moves unfinished work to these credentials.
        """
        say = progress or _say_nothing
        with self._launching():
            decision, conflict = (RestartDecision(replace=True), None) if restart else self.review()
            if not conflict:
                return self._start(say, decision)
            if not self.worker.alive():
                raise LoopwrightError(conflict)
            say(f"Warning: runs from this shell will be refused. {conflict}")
            return self._start(say)

    def admit(self, progress: Progress | None = None) -> contextlib.AbstractContextManager[object]:
        """Have a worker with this caller's credentials serving, or raise.

        Start the run inside the returned block. Until that ends, no other caller takes the worker for idle.
        """
        with self._launching():
            decision, conflict = self.review()
            if conflict:
                raise LoopwrightError(conflict)
            self._start(progress or _say_nothing, decision)
            admitted = self._admitted.open("ab")
            fcntl.flock(admitted, fcntl.LOCK_SH)
            return admitted

    def require_keys(self, models: Mapping[str, Access]) -> None:
        """Raise unless this caller or the running worker has the keys of these models."""
        caller = self._caller()
        worker = running.identity if (running := self.worker.ready()) else caller
        claudes = [name for name, access in models.items() if access.uses_claude_account]
        if claudes and not (caller.has_credentials or worker.has_credentials):
            other = f"give the work of {claudes[0]} to another model, as `tiers.all` does"
            advice = other if len(claudes) < len(models) else "try `loopwright demo`, which needs none"
            raise LoopwrightError(f"There is no API key. Set {KEY_VARIABLE}, or {advice}.")
        held = worker.variables if running else {}
        lacking = {name: each for name, each in models.items() if set(each.secret_variables()) - held.keys()}
        require_variables(lacking, self._environ, "and try again")

    def reach(self, progress: Progress | None = None) -> StackInfo:
        """Start whatever is not running, for a caller that only watches or signals. It replaces no worker."""
        if (info := self.find()) and not self.needs_a_door():
            return info
        with self._launching():
            return self._start(progress or _say_nothing)

    def revive(self, progress: Progress | None = None) -> StackInfo | None:
        """Do as `reach` does, unless the user stopped the stack."""
        with self._launching():
            return None if self.stopped_by_user else self._start(progress or _say_nothing)

    def review(self) -> tuple[RestartDecision, str | None]:
        """Decide whether this caller replaces the worker. Also return any reason to refuse its runs."""
        worker, caller = self.worker.alive(), self._caller()
        running, held = worker.identity if worker else None, self._held()
        if held and differences(held, caller):
            if work := self._work():
                held, caller = with_printed_key(self._settings.api_key_command, held, caller)
            if running and running.has_secrets:
                running = held
            elif not caller.has_secrets:
                held = caller  # Neither side has a key, so nothing can be sent.
            if conflict := objection(held, caller, work, bool(worker and worker.foreground)):
                return RestartDecision(), conflict
        return review(running, caller) if running else RestartDecision(), None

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
        with self._launching():
            if (worker := self.worker.alive()) and worker.foreground:
                raise LoopwrightError(
                    f"`loopwright worker` is already running for this home (pid {worker.pid}). Stop it first."
                )
            if conflict := self.review()[1]:
                raise LoopwrightError(conflict)
            server = self._ensure_server(say)
            self._retire_worker(self._caller(), say)
            self._claim_worker(server.address, self._awaited_by(self._caller()))
            return server.address

    def _claim_worker(self, address: str, awaited: WorkerIdentity | None = None) -> int:
        lock, caller = self.worker.claim(), self._caller()
        self.worker.write(
            WorkerRecord(pid=os.getpid(), address=address, identity=caller, foreground=True, awaited=awaited)
        )
        return lock

    def _caller(self) -> WorkerIdentity:
        return WorkerIdentity.of(self._settings, self._environ)

    def _held(self) -> WorkerIdentity | None:
        """Return the identity under which any unfinished work was started."""
        last = self.worker.last()
        return (last.awaited or last.identity) if last else None

    def _awaited_by(self, successor: WorkerIdentity) -> WorkerIdentity | None:
        return self._held() if not successor.has_secrets and self._work() else None

    def _work(self) -> list[str]:
        from loopwright.adapters.store.database import Store, check_store  # SQLAlchemy is slow to load.
        from loopwright.adapters.store.workload import Workload

        # The lock is read first, because a client lets go of it only once its run is in the store.
        starting = ["a run that is starting"] if is_locked(self._admitted, fcntl.LOCK_EX) else []
        with contextlib.closing(Store(self._home)) as store:
            return (check_store(self._home, None) and store.peek(Workload.names)) or starting

    @contextlib.contextmanager
    def _launching(self) -> Iterator[None]:
        """Let one command at a time start or stop things."""
        from filelock import FileLock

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

    def _start(self, say: Progress, decision: RestartDecision | None = None) -> StackInfo:
        """Without a decision a running worker stays, and a new one gets credentials only if they suit."""
        server, worker = self._ensure_server(say), self.worker.alive()
        replace, message = decision or RestartDecision()
        if message:
            say(message)
        if replace or worker is None or worker.address != server.address:
            self._start_worker(server, say, self.review()[1] if decision is None else None)
        self.worker.await_start(self.worker.ready)
        if info := self.find():
            return info
        raise (self.worker if self.server.alive() else self.server).failure("stopped while starting")

    def _ensure_server(self, say: Progress) -> ServerRecord:
        from loopwright.adapters.store.database import check_store, ensure_store  # It is slow to load.

        check_store(self._home, None)  # Check first: an older version must not stop a newer one's worker.
        self._stopped.unlink(missing_ok=True)
        if (server := self.server.ready()) and not self.needs_a_door():
            return server
        with ThreadPoolExecutor() as pool:  # Each runs a program to try it.
            door = pool.submit(find_door, self._settings, say)
            temporal, bwrap = find_temporal(self._settings, say), door.result()
            say(
                "Replacing the Temporal server, which has no door"
                if server
                else "Starting the Temporal server"
            )
            if not bwrap:
                say("Warning: the server has no door, so other users and web pages can run commands as you.")
            pool.submit(ensure_store, self._home)  # If that fails, the worker tries and reports why.
            return start_server(self.server, temporal, bwrap)

    def _retire_worker(self, caller: WorkerIdentity, say: Progress) -> None:
        from loopwright.adapters.sandbox.backends import sandboxes
        from loopwright.adapters.stack.missing_extras import missing_extras

        require_extra(self._settings.provider)
        for missing in missing_extras(self._settings):
            say(f"Warning: {missing}")
        try:
            sandboxes(self._settings)[self._settings.sandbox].probe(say)
        except LoopwrightError:
            say("Warning: no sandbox works here. `loopwright doctor` gives the cause and the remedies.")
        if (last := self.worker.last()) and last.identity.has_credentials and not caller.has_credentials:
            say(
                "Warning: the last worker had an API key, and this shell has none to give the new one. "
                f"Set {KEY_VARIABLE}, then run `loopwright up`."
            )
        if last and (lost := ", ".join(sorted(last.identity.variables.keys() - caller.variables.keys()))):
            say(f"Warning: the last worker had {lost}, which the new one does not get from this shell.")
        if last and last.identity.telemetry and not caller.telemetry:
            say("Warning: the last worker had OTEL_* variables. This shell has none, so nothing is exported.")
        try:
            read_export(self._environ)
        except LoopwrightError as error:
            say(f"Warning: telemetry is off. {error}")
        self.worker.stop()

    def _start_worker(self, server: ServerRecord, say: Progress, conflict: str | None = None) -> None:
        """In a conflict the worker gets no credentials: it serves signals, and sends no run elsewhere."""
        settings, environ = self._settings, {**self._environ, **path_variables(self._settings)}
        self._retire_worker(self._caller(), say)
        if conflict:
            say(f"Warning: the new worker gets no API key, so runs wait for theirs. {conflict}")
            settings = settings.model_copy(update={"provider": "anthropic", "api_key_command": None})
            for name in (KEY_VARIABLE, *model_variables(settings)):
                environ.pop(name, None)
        say("Starting the worker")
        identity = WorkerIdentity.of(settings, environ)
        awaited = self._awaited_by(identity)
        # The worker reads the settings anew, and must not come to other credentials than its record states.
        environ["LOOPWRIGHT_PROVIDER"] = settings.provider
        environ["LOOPWRIGHT_API_KEY_COMMAND"] = settings.api_key_command or ""
        environ[NO_KEY_VARIABLE] = "" if identity.has_credentials else "1"
        # By default glibc gives each thread a heap of its own, and keeps each at its peak size.
        environ.setdefault("MALLOC_ARENA_MAX", "2")
        command = [sys.executable, "-P", "-m", "loopwright.workers", server.address]
        pid = self.worker.spawn(lambda lock: [*command, str(lock)], environ)
        self.worker.write(WorkerRecord(pid=pid, address=server.address, identity=identity, awaited=awaited))


def path_variables(settings: Settings) -> dict[str, str]:
    paths = {name: getattr(settings, name) for name in PATH_SETTINGS}
    return {f"LOOPWRIGHT_{name.upper()}": str(path.absolute()) for name, path in paths.items() if path}


def _say_nothing(_message: str) -> None:
    pass
