"""Requests that the client refuses before it starts anything."""

import json

import pytest
from harness import CHECK, make_repo

from loopwright import Client, LoopwrightError

LONG = "答" * 100_000


@pytest.fixture
def repo(tmp_path, sandbox_mode, monkeypatch):
    monkeypatch.setenv("LOOPWRIGHT_SANDBOX", sandbox_mode)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:9")
    # So that a request which is wrongly accepted starts no server.
    monkeypatch.setenv("LOOPWRIGHT_TEMPORAL_PATH", str(tmp_path / "no-temporal"))
    return make_repo(tmp_path / "repo")


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"model": "mystery"}, "`model`.*no price"),
        ({"tiers": {"grader": "mystery"}}, "tiers.grader.*no price"),
        ({"retention": "zero", "model": "claude-fable-5-2"}, "retention"),
    ],
)
async def test_a_model_that_cannot_be_used_is_refused(repo, options, why):
    with pytest.raises(LoopwrightError, match=why):
        await Client().goal("Make the answer 42", repo=repo, checks=[CHECK], **options)


async def test_a_request_too_large_to_pass_on_is_refused(repo):
    with pytest.raises(LoopwrightError, match="too large for Temporal"):
        await Client().goal(
            LONG, repo=repo, context=LONG, checks=[f"true {n} {LONG[:90_000]}" for n in range(3)]
        )


async def test_a_plan_that_needs_too_many_merges_is_refused(repo):
    pieces = [{"id": f"p{n}", "goal": "a", "after": [f"p{m}" for m in range(n)]} for n in range(70)]
    with pytest.raises(LoopwrightError, match="hold 2,415 names"):
        await Client().fanout("All", repo=repo, plan_text=json.dumps({"pieces": pieces}))
