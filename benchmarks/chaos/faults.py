"""The faults. Each is a block during which something is away."""

import asyncio
import contextlib
import os
import random
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Self

import psutil
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import Client
from tests.support.fleet import PostgresServer
from tests.support.git_server import GitServer
from tests.support.harness import World, until

from benchmarks.chaos.model import Model
from loopwright.adapters.stack.cluster import stack_for
from loopwright.settings import load_settings

Fault = Callable[[], AbstractAsyncContextManager[None]]

_HOLD_THE_STORE = (
    "import sqlite3, sys; db = sqlite3.connect(sys.argv[1], timeout=60, isolation_level=None);"
    "db.execute('BEGIN IMMEDIATE'); print(flush=True); sys.stdin.read()"
)


class Faults:
    """The faults of one machine: the embedded server, and a SQLite store on a small disk."""

    def __init__(self, world: World, model: Model, remote: GitServer, dice: random.Random) -> None:
        self._world, self._model, self._remote, self._dice = world, model, remote, dice
        self.home = world.home
        self.orphans: list[psutil.Process] = []
        """What the victims of kills had started. None of it should outlive them."""

    def kinds(self) -> dict[str, Fault]:
        return {
            "kill of the worker": lambda: self.kill("worker"),
            "kill of the server": lambda: self.kill("server"),
            "kill of both": lambda: self.kill("worker", "server"),
            "remote away": self.remote_away,
            "API away": self.api_away,
            "database away": self.database_away,
            "disk filled by a maker": self.disk_filled_by_a_maker,
            "disk filled by another program": self.disk_filled,
        }

    @contextlib.asynccontextmanager
    async def kill(self, *victims: str) -> AsyncIterator[None]:
        slots = [getattr(self._world.stack, victim) for victim in victims]
        await self._kill(*(psutil.Process(slot.alive().pid) for slot in slots))
        await until(lambda: not any(slot.alive() for slot in slots))
        await asyncio.to_thread(self._world.stack.up)
        yield

    @contextlib.asynccontextmanager
    async def remote_away(self) -> AsyncIterator[None]:
        """It either refuses connections, or accepts them and says nothing."""
        self._dice.choice([self._remote.stop, self._remote.freeze])()
        yield
        self._remote.stop()
        self._remote.start()

    @contextlib.asynccontextmanager
    async def api_away(self) -> AsyncIterator[None]:
        """It either refuses connections, or answers that it is overloaded."""
        self._model.is_overloaded = self._dice.random() < 0.5
        with contextlib.nullcontext() if self._model.is_overloaded else self._world.model.away():
            yield
        self._model.is_overloaded = False

    @contextlib.asynccontextmanager
    async def database_away(self) -> AsyncIterator[None]:
        """Another process holds the store's write lock, which is how a SQLite file goes away."""
        command = [sys.executable, "-c", _HOLD_THE_STORE, self._world.home / "store.db"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            await asyncio.to_thread(holder.stdout.readline)
            yield

    @contextlib.asynccontextmanager
    async def disk_filled_by_a_maker(self) -> AsyncIterator[None]:
        self._model.fills_to_make += 1
        yield

    @contextlib.asynccontextmanager
    async def disk_filled(self) -> AsyncIterator[None]:
        filler, disk = self._world.home / "another-programs-file", os.statvfs(self._world.home)
        with filler.open("wb") as file, contextlib.suppress(OSError):
            os.posix_fallocate(file.fileno(), 0, disk.f_bavail * disk.f_frsize)
        yield
        filler.unlink()

    async def _kill(self, *processes: psutil.Process) -> None:
        self.orphans += [child for process in processes for child in process.children(recursive=True)]
        for process in processes:
            process.kill()


class FleetFaults(Faults):
    """The faults of a fleet with one worker, whose store is a PostgreSQL server."""

    def __init__(self, postgres: PostgresServer, *rest: Any) -> None:
        super().__init__(*rest)
        self._postgres, self.home = postgres, self._world.home.with_name("fleet")

    def __enter__(self) -> Self:
        """Make this process a client of the fleet. The embedded server stands for its cluster."""
        os.environ["TEMPORAL_ADDRESS"] = self._world.stack.find().address
        os.environ["LOOPWRIGHT_DATABASE_URL"] = self._postgres.new_database()
        os.environ["LOOPWRIGHT_HOME"] = str(self.home)
        self._start_worker()
        return self

    def __exit__(self, *_: object) -> None:
        self._worker.kill()
        self._worker.wait()

    def _start_worker(self) -> None:
        self._worker = subprocess.Popen(
            [sys.executable, "-m", "loopwright", "worker"], stderr=subprocess.DEVNULL
        )
        slot = stack_for(load_settings()).worker
        while not ((ready := slot.ready()) and ready.pid == self._worker.pid):
            assert self._worker.poll() is None, "the worker did not start"
            time.sleep(0.1)

    def kinds(self) -> dict[str, Fault]:
        names = ("kill of the worker", "remote away", "API away", "database away")
        return {name: fault for name, fault in super().kinds().items() if name in names}

    @contextlib.asynccontextmanager
    async def kill(self, *_: str) -> AsyncIterator[None]:
        await self._kill(psutil.Process(self._worker.pid))
        self._worker.wait()
        await asyncio.to_thread(self._start_worker)
        yield

    @contextlib.asynccontextmanager
    async def database_away(self) -> AsyncIterator[None]:
        await asyncio.to_thread(self._postgres.stop)
        yield
        await asyncio.to_thread(self._postgres.start)


async def send_control(temporal: Client, control: str, run_id: str, dice: random.Random) -> None:
    """Press a button of Temporal's UI. A reset goes back to a random step."""
    handle = temporal.get_workflow_handle(run_id)
    if control != "reset":
        await (handle.cancel() if control == "cancel" else handle.terminate(reason="chaos"))
        return
    execution = WorkflowExecution(workflow_id=run_id, run_id=(await handle.describe()).run_id)
    done = EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
    steps = [event.event_id async for event in handle.fetch_history_events() if event.event_type == done]
    request = ResetWorkflowExecutionRequest(
        namespace=temporal.namespace,
        workflow_execution=execution,
        reason="chaos",
        workflow_task_finish_event_id=dice.choice(steps or [0]),
        request_id=str(dice.random()),
    )
    await temporal.workflow_service.reset_workflow_execution(request)
