"""A Temporal server, PostgreSQL, and workers that share nothing else."""

import contextlib
import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg
from filelock import FileLock
from forking import Forked
from harness import until

from loopwright.adapters.stack.cluster import stack_for
from loopwright.adapters.stack.tools import Tool, _fetch
from loopwright.settings import Settings


def postgres_programs():
    """The folder of PostgreSQL's programs: the distribution's, or else conda-forge's."""
    prefix = Path(os.environ["LOOPWRIGHT_CACHE"], "tools/postgresql")
    if packaged := sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")):
        return packaged[-1].parent
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{prefix}.lock"):
        if not prefix.exists():
            _fetch(Tool("PostgreSQL", "initdb", "", "postgresql", "17.6"), prefix)
    return prefix / "bin"


class PostgresServer:
    """It listens on a socket in its own folder only."""

    def __init__(self, programs, folder, syncs):
        self._programs, self._folder, self._syncs = programs, folder, syncs
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL will not run as root
        if self._user:
            shutil.chown(folder, self._user)
        self._run("initdb", "-U", "postgres", "-E", "UTF8", "-A", "trust", "--no-sync")

    def start(self):
        options = f"-k {self._folder} -h '' -c fsync={self._syncs}"
        self._run("pg_ctl", "start", "-l", f"{self._folder}/log", "-o", options)

    def pid(self):
        return int(Path(self._folder, "data/postmaster.pid").read_text().split()[0])

    def stop(self):
        self._run("pg_ctl", "stop", "-m", "immediate")

    def new_database(self):
        name = f"store_{secrets.token_hex(4)}"
        with psycopg.connect(host=self._folder, user="postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"postgresql://postgres@/{name}?host={self._folder}"

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", f"{self._folder}/data", *arguments]
        subprocess.run(
            command, user=self._user, cwd=self._folder, env={}, stdout=subprocess.DEVNULL, check=True
        )


@contextlib.contextmanager
def postgres_server(programs, syncs=False):
    with tempfile.TemporaryDirectory(prefix="loopwright-pg-") as folder:
        server = PostgresServer(programs, folder, syncs)
        server.start()
        try:
            yield server
        finally:
            server.stop()


class Fleet:
    def __init__(self, folder, environ):
        self.folder, self.environ, self.workers = Path(folder), environ, {}

    def spawn(self, name, *arguments, prepare=None, **variables):
        environ = os.environ | self.environ | variables | {"LOOPWRIGHT_HOME": str(self.folder / name)}
        outputs = [self.folder / f"{name}.out"] * 2
        self.workers[name] = Forked(
            "loopwright", ["worker", *arguments], self.folder, environ, outputs, prepare=prepare
        )

    async def start(self, *names, prepare=None):
        for name in names:
            self.spawn(name, prepare=prepare)
        await self.ready()

    async def ready(self):
        for name, worker in self.workers.items():
            slot = stack_for(Settings(home=self.folder / name), self.environ).worker
            await until(lambda worker=worker, slot=slot: worker.poll() is not None or slot.ready())
            assert worker.poll() is None

    def busy(self):
        """The workers that hold a maker's worktree."""
        return [name for name in self.workers if list((self.folder / name).glob("worktrees/*-make"))]

    def lose(self, name):
        worker = self.workers.pop(name)
        worker.kill()
        worker.wait()
        subprocess.run(["rm", "-rf", self.folder / name], check=False)

    def stop(self):
        for worker in self.workers.values():
            worker.kill()
            worker.wait()
