import os

import pytest

from loopwright.adapters.stack.launcher import Stack
from loopwright.settings import Settings


@pytest.fixture
def settings(tmp_path, temporal_cli, monkeypatch):
    """A home of its own, which commands started by the test share. Its stack is stopped afterwards."""
    home = tmp_path / "a hôme #1?"
    monkeypatch.setenv("LOOPWRIGHT_HOME", str(home))
    monkeypatch.setenv("LOOPWRIGHT_TEMPORAL_PATH", str(temporal_cli))
    settings = Settings(home=home, cache=os.environ["LOOPWRIGHT_CACHE"], temporal_path=temporal_cli)
    yield settings
    Stack(settings).down()
