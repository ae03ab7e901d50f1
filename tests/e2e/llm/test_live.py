"""Scenarios that need no script, on the real API: LOOPWRIGHT_TEST_KEY=… infra/test -m live"""

import pytest
from harness import CHECK, make_repo

from loopwright import Client
from loopwright.adapters.stack.launcher import Stack
from loopwright.settings import load_settings

pytestmark = [pytest.mark.live, pytest.mark.timeout(900)]


@pytest.fixture
def client(live_key, bwrap, tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", live_key)
    monkeypatch.setenv("LOOPWRIGHT_HOME", str(tmp_path / "home"))
    yield Client()
    Stack(load_settings()).down()


@pytest.mark.parametrize(
    ("goal", "checks", "endings"),
    [
        ("Make answer.txt hold 42", [CHECK], {"verified"}),
        ("Tell me which number check.sh expects", [], {"verified"}),
        ("Make answer.txt hold 41", ["grep -qx 41 answer.txt"], {"already_satisfied"}),
        ("Put today's value from our private server into answer.txt", [], {"blocked", "stalled"}),
    ],
)
async def test_a_real_model_reaches_the_right_ending(client, tmp_path, goal, checks, endings):
    repo = make_repo(tmp_path / "repo")
    run = await client.goal(goal, repo=repo, checks=checks, budget=1, approval_timeout=1)
    assert (await run.result()).status in endings
