"""What each release wrote, kept under tests/compatibility/releases: how it is unpacked and read."""

import contextlib
import contextvars
import functools
import gzip
import json
import os
import shutil
import sqlite3
import zlib
from datetime import datetime
from pathlib import Path
from unittest import mock
from zoneinfo import ZoneInfo

import time_machine
from harness import make_repo
from temporalio.client import WorkflowHistory
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.worker import Replayer
from typer.testing import CliRunner

from loopwright.cli.app import app_for
from loopwright.workers.runner import workflow_runner
from loopwright.workers.wiring import WORKFLOWS

RELEASES = Path(__file__).parents[1] / "compatibility/releases"
UNRELEASED = RELEASES / "unreleased"
"""Holds the histories of the scenarios that were added since the last release."""
HISTORIES = sorted(RELEASES.glob("*/histories/*.json.gz"))
STORES = sorted(RELEASES.glob("*/store*.db.gz"))
ROOT = "/recorded"
"""Stands for the folder that held the home and the repositories."""


def readings_of(store):
    """The file that holds what the release's commands printed from this store."""
    return store.with_name(store.name.replace("store", "readings").replace(".db", ".json"))


def unpack(store, root):
    """Put a home with this store, and its release's repository, under `root`. Other repositories are gone."""
    release, home, repo = store.parent, root / "home", make_repo(root / "repo")
    shutil.copytree(release / "repo", repo, dirs_exist_ok=True)
    home.mkdir()
    shutil.copy(release / "config.toml", home)
    (home / "store.db").write_bytes(gzip.decompress(store.read_bytes()))
    rewrite(home / "store.db", lambda data: data.replace(ROOT.encode(), bytes(root)))


def rewrite(store, change):
    """Pass every text and blob of a SQLite store through `change`, from bytes to bytes."""

    def changed(value):
        if isinstance(value, bytes):
            return zlib.compress(change(zlib.decompress(value)))
        return change(value.encode()).decode() if isinstance(value, str) else value

    with contextlib.closing(sqlite3.connect(store, isolation_level=None)) as db:
        db.create_function("changed", 1, changed)
        db.execute("PRAGMA synchronous=OFF")
        for (table,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            columns = [name for _, name, *_ in db.execute(f"PRAGMA table_info({table})")]
            db.execute(f"UPDATE {table} SET " + ", ".join(f'"{c}" = changed("{c}")' for c in columns))
        db.execute("VACUUM")


def reading(root, *command):
    """What a command prints with --json in an unpacked release, a minute after its last run."""
    ((last,),) = query(root / "home/store.db", "SELECT max(updated) FROM runs")
    with (
        mock.patch.dict(os.environ, LOOPWRIGHT_HOME=str(root / "home")),
        contextlib.chdir(root / "repo"),
        time_machine.travel(datetime.fromtimestamp(last + 60, ZoneInfo("UTC")), tick=False),
    ):
        # In a context of its own, since a command leaves its name there for the traces of later runs.
        done = contextvars.Context().run(
            CliRunner().invoke, app_for(command), [*command, "--json"], catch_exceptions=False
        )
    return json.loads(done.stdout.replace(str(root), ROOT))


def query(store, statement):
    with contextlib.closing(sqlite3.connect(store, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


def save(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(json.dumps(data).encode(), mtime=0))


def load(path):
    return json.loads(gzip.decompress(path.read_bytes()))


@functools.cache
def histories_in(path):
    return [WorkflowHistory.from_json(*each) for each in load(path)]


async def replay(histories):
    """The failures, by run id."""

    async def each():
        for history in histories:
            yield history

    replayer = Replayer(
        workflows=WORKFLOWS,
        workflow_runner=workflow_runner(),
        data_converter=pydantic_data_converter,
        debug_mode=True,  # On a busy machine, any pause of two seconds would count as a deadlock.
    )
    return (await replayer.replay_workflows(each(), raise_on_replay_failure=False)).replay_failures
