import contextlib
import os

import pytest
from fleet import Fleet
from forking import forked_workers
from harness import git, thrifty_temporal

from loopwright.adapters.stack.launcher import Stack
from loopwright.settings import Settings


@pytest.fixture
def settings(request, tmp_path, temporal_cli, monkeypatch):
    """A home of its own, which commands started by the test share. Its stack is stopped afterwards."""
    home = tmp_path / "a hôme #1?"
    is_cold = request.node.get_closest_marker("cold")
    temporal = temporal_cli if is_cold else thrifty_temporal()
    monkeypatch.setenv("LOOPWRIGHT_HOME", str(home))
    monkeypatch.setenv("LOOPWRIGHT_TEMPORAL_PATH", str(temporal))
    settings = Settings(home=home, cache=os.environ["LOOPWRIGHT_CACHE"], temporal_path=temporal)
    with contextlib.nullcontext() if is_cold else forked_workers():
        yield settings
    Stack(settings).down()


@pytest.fixture
def fleet(world, new_database, tmp_path, monkeypatch):
    """The shared stack's server stands for the cluster. Its worker has another store, and must stay out."""
    joins = {
        "TEMPORAL_ADDRESS": world.stack.find().address,
        "LOOPWRIGHT_DATABASE_URL": new_database(),
        "LOOPWRIGHT_HOME": str(tmp_path / "client"),
    }
    fleet = Fleet(tmp_path, world.environ | joins)
    git(tmp_path, "clone", "--bare", world.repo, "remote.git")
    fleet.remote = tmp_path / "remote.git"
    fleet.url = fleet.remote.as_uri()
    with monkeypatch.context() as patch:
        for name, value in joins.items():
            patch.setenv(name, value)
        try:
            yield fleet
        finally:
            fleet.stop()
