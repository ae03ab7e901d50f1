"""How a command that is under way reaches a status, and how it leaves it."""

import asyncio
import contextlib
from contextlib import closing
from unittest.mock import AsyncMock

import pytest
from harness import until
from sqlalchemy import update

from loopwright.adapters.host import progress as module
from loopwright.adapters.host.progress import Progress
from loopwright.adapters.store import schema
from loopwright.adapters.store.database import Store
from loopwright.adapters.store.hosts import CURRENT_PLACEMENT
from loopwright.domain.common.errors import Unavailable
from loopwright.domain.runs.context import Run
from loopwright.domain.runs.hosts import SILENT_AFTER
from loopwright.domain.runs.requests import GoalRequest
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import Ending

HOUR = 3600
RUNS = {"root": "r", "task": "r/task-1@a", "attempt": "r/task-1@a/attempt-1", "sibling": "r/task-2@a"}


@pytest.fixture
def _by_hand(monkeypatch):
    """Only the test's own calls of `tick` write."""
    monkeypatch.setattr(Progress, "_write_while_needed", AsyncMock())
    monkeypatch.setattr(module, "TICK_SECONDS", HOUR)
    monkeypatch.setattr(module, "HEARTBEAT_SECONDS", float("inf"))


@pytest.fixture
async def store(tmp_path, store_url, _by_hand):
    def create(tx):
        for key, run_id in (RUNS | {"elsewhere": "e"}).items():
            root, repo = ("root", "/repo") if key in RUNS else (key, "/other")
            run = Run(key=key, id=run_id, root_key=root, root_id="r", queue="", base="", history_events=0)
            tx.records.create(run, key, Spec.placeholder(GoalRequest(goal="g", repo=repo)), "")

    with closing(Store(tmp_path, store_url())) as store:
        await store.migrate()
        await store.write(create)
        yield store


@contextlib.asynccontextmanager
async def slow(progress, run, **fields):
    async with progress.showing(run, "pytest", **fields) as shown:
        shown.created -= HOUR
        await progress.tick()
        yield shown
    await progress.tick()


async def commands(store, key="root", *fields):
    return [tuple(getattr(each, name) for name in fields) for each in (await store.status(key)).commands]


async def test_a_run_shows_its_parts_commands_against_their_last_time_in_the_repository(store):
    progress = Progress(store)
    for label, seconds in (("at the base", 33), ("with the base's code", 2)):
        async with slow(progress, "root", label=label) as shown:
            shown.ended(seconds)
    await store.write(
        lambda tx: tx.db.execute(update(schema.runs).filter_by(key="task").values(strangers=True))
    )
    async with slow(progress, "task") as shown:
        shown.ended(999)
    assert await commands(store) == []

    async with (
        slow(progress, "attempt", label="at the base", waiting=True),
        slow(progress, "sibling") as shown,
        slow(progress, "elsewhere"),
    ):
        shown.started({})
        shown.printed(b"test_a.py ..")
        await progress.tick()
        assert await commands(store, "root", "run", "state", "last_seconds", "line") == [
            (RUNS["sibling"], "running", 2, "test_a.py .."),
            (RUNS["attempt"], "waiting", 33, ""),
        ]
        assert await commands(store, "task", "run") == [(RUNS["attempt"],)]
        assert await commands(store, "elsewhere", "last_seconds") == [(None,)]


async def test_no_line_outlives_its_worker_its_run_or_its_place_on_the_host(store, monkeypatch):
    progress, silence = (
        Progress(store),
        update(schema.progress).values(seen=schema.progress.c.seen - SILENT_AFTER),
    )
    await store.write(lambda tx: tx.hosts.place("task", "here", None))
    async with slow(progress, "sibling"):
        held = CURRENT_PLACEMENT.set(("task", await store.placement("task")))
        async with slow(progress, "task"):
            CURRENT_PLACEMENT.reset(held)
            await store.write(lambda tx: tx.db.execute(silence))
            assert await commands(store) == []

            await store.write(lambda tx: tx.hosts.move("task", "there"))
            monkeypatch.setattr(module, "HEARTBEAT_SECONDS", 0)
            await progress.tick()
            assert await commands(store, "root", "run") == [(RUNS["sibling"],)]

            await store.force_ending("sibling", Ending(status="cancelled", reason=""))
            assert await commands(store) == []


@pytest.mark.usefixtures("_by_hand")
async def test_a_quick_command_costs_nothing_and_chatty_ones_share_one_write():
    progress = Progress(store := AsyncMock())
    store.read.return_value = [None]
    async with progress.showing("run", "true"):
        await progress.tick()
    await progress.tick()
    assert store.method_calls == []

    async with slow(progress, "one") as one, slow(progress, "two") as two:
        store.reset_mock()
        for number in range(1000):
            one.printed(b"%d\n" % number)
            two.printed(b"%d\n" % number)
        await progress.tick()
        await progress.tick()
        assert len(store.method_calls) == 1


async def test_the_writer_outlasts_an_outage(monkeypatch):
    monkeypatch.setattr(module, "TICK_SECONDS", 0.001)
    progress = Progress(store := AsyncMock())
    store.read.side_effect = [Unavailable("away"), [None]]
    async with progress.showing("run", "pytest"):
        await until(lambda: store.write_under.called)
    await progress._writer


async def test_a_status_follows_setup_a_service_and_a_check(activities, monkeypatch):
    monkeypatch.setattr(module, "TICK_SECONDS", 0.02)
    monkeypatch.setenv("MY_TOKEN", "hunter2hunter2")

    def wait_for(name):
        return f"until [ -e {name} ]; do sleep 0.02; done"

    async def shows(kind, line, then_touch):
        async def found():
            return next((c for c in (await run.status()).commands if (c.kind, c.line) == (kind, line)), None)

        command = await until(found)
        for tree in list(activities.home.glob("*/*/tree")):
            (tree / then_touch).touch()
        return command

    setup, check = f"printf '10%%\\r20%%'; {wait_for('a')}", f'printf "is $MY_TOKEN ."; {wait_for("c")}'
    services = {"db": {"start": "echo booting; sleep 600", "ready": "[ -e b ]"}}
    settings = {"setup": setup, "services": services, "pass_env": ["MY_TOKEN"], "flaky_reruns": 0}
    run = await activities.open(checks=[check], settings=settings)
    baseline = asyncio.create_task(run.baseline())

    assert (await shows("setup", "20%", "a")).command == setup
    await shows("check", "Waiting for the service db: booting", "b")
    assert (await shows("check", "is [masked MY_TOKEN] .", "c")).label == "at the base"

    assert (await run.evidence(await baseline)).criteria[0].check.excerpt == "is [masked MY_TOKEN] ."
