"""A Temporal server, PostgreSQL, and workers that share nothing else."""

import contextlib
import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg
from forking import Forked
from harness import until

from loopwright.adapters.stack.cluster import stack_for
from loopwright.settings import Settings


@contextlib.contextmanager
def postgres_server(programs):
    """Yields a function that makes an empty database. It listens on a socket in its own folder only."""
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL will not run as root
    with tempfile.TemporaryDirectory(prefix="loopwright-pg-") as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, env={}, stdout=subprocess.DEVNULL, check=True)

        def new_database():
            name = f"store_{secrets.token_hex(4)}"
            with psycopg.connect(host=folder, user="postgres", autocommit=True) as connection:
                connection.execute(f"CREATE DATABASE {name}")
            return f"postgresql://postgres@/{name}?host={folder}"

        run("initdb", "-U", "postgres", "-E", "UTF8", "-A", "trust", "--no-sync")
        run("pg_ctl", "start", "-l", f"{folder}/log", "-o", f"-k {folder} -h '' -c fsync=off")
        try:
            yield new_database
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


class Fleet:
    def __init__(self, folder, environ):
        self.folder, self.environ, self.workers = Path(folder), environ, {}

    def spawn(self, name, *arguments, **variables):
        environ = os.environ | self.environ | variables | {"LOOPWRIGHT_HOME": str(self.folder / name)}
        outputs = [self.folder / f"{name}.out"] * 2
        self.workers[name] = Forked("loopwright", ["worker", *arguments], self.folder, environ, outputs)

    async def start(self, *names):
        for name in names:
            self.spawn(name)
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
