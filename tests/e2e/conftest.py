import asyncio
import contextlib

import pytest
from forking import forked_workers, forked_world
from harness import FIXER, make_repo
from in_process import launch_here

from loopwright import Client


@contextlib.contextmanager
def _one_test(world, tmp_path, monkeypatch):
    """A second MonkeyPatch could be undone before the test's own, which would then leave a variable set."""
    world.repo = make_repo(tmp_path / "my répo")
    world.earlier_worktrees |= set(world.worktrees())
    world.script(maker=FIXER)
    world.launch = launch_here
    world.model.requests.clear()
    world.model.rejections.clear()
    with forked_workers():
        for name, value in world.environ.items():
            monkeypatch.setenv(name, value)
        yield world
        asyncio.run(_cancel_leftovers())
    assert world.model.rejections == []


async def _cancel_leftovers():
    """`Client.runs` would also look for the fate of every earlier test's result."""
    client = Client()
    store = client._session.store
    live = set(await store.live_runs()) & set(await store.latest_runs(20)) if await store.exists() else ()
    for status in await client._session.statuses(list(live)):
        if not status.ended:
            await (await client.get(status.id)).cancel()


@pytest.fixture(scope="session")
def _shared(tmp_path_factory, sandbox_mode):
    with forked_world(tmp_path_factory.mktemp("stack") / "home é", sandbox_mode) as world:
        yield world


@pytest.fixture
def world(_shared, tmp_path, monkeypatch):
    """The shared stack, a new repository whose check fails, and a maker that mends it."""
    with _one_test(_shared, tmp_path, monkeypatch) as world:
        yield world


@pytest.fixture
def own_world(tmp_path, sandbox_mode, monkeypatch):
    """The same on a stack of its own, for tests that need an empty ledger or another configuration."""
    with (
        forked_world(tmp_path / "home", sandbox_mode) as stack,
        _one_test(stack, tmp_path, monkeypatch) as world,
    ):
        yield world
