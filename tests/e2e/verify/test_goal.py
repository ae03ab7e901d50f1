"""From a goal to a verified branch."""

import json

import pytest
from harness import CHECK, commit, git

from loopwright import Client
from loopwright.testing import bash, by_turn


@pytest.mark.quick
async def test_a_goal_becomes_a_verified_branch(world):
    commit(world.repo, {"CLAUDE.md": "Prefer tabs.", "AGENTS.md": "Never use goto."})
    result = await world.run(id="first try")

    assert (result.status, result.iterations, result.branch) == ("verified", 1, "loopwright/first-try")
    assert world.show(result, "answer.txt") == "42"
    assert git(world.repo, "rev-parse", result.branch) == result.commit
    assert (world.repo / "answer.txt").read_text() == "41\n"
    assert [(c.id, c.met) for c in result.criteria] == [("check-1", True), ("goal", True)]
    assert [cost.role for cost in result.costs] == ["maker", "verifier"]
    assert result.costs[1].model == "claude-haiku-5-5"
    assert "passed 3 of 3 runs" in result.criteria[0].check.outcome
    assert result.cost_usd == pytest.approx(sum(cost.cost_usd for cost in result.costs)) and result.cost_usd
    first, second = world.requests("maker")
    for words in ("Make the answer 42", CHECK, "the answer is 41", "Prefer tabs.", "Never use goto."):
        assert words in first.text
    assert second.usage["cache_read_input_tokens"] > 10 * second.usage["input_tokens"]


async def test_the_temporal_cli_starts_a_run_and_may_reuse_its_id(world, temporal_cli):
    def execute(request):
        arguments = [
            "--type",
            "Goal",
            "--task-queue",
            "loopwright",
            "-w",
            "by:hand",
            "-i",
            json.dumps(request),
        ]
        return json.loads(world.temporal_cli(temporal_cli, "execute", *arguments).stdout)

    request = {"goal": "Make it 42", "repo": str(world.repo), "checks": [CHECK], "learn": False}
    first = execute(request)["result"]
    world.script(maker=by_turn(bash("echo 42 > answer.txt; touch second"), "Done."))
    second = execute(request)["result"]

    assert first["status"] == second["status"] == "verified"
    assert first["commit"] != second["commit"] and len(world.requests("maker")) == 4
    assert git(world.repo, "rev-parse", first["branch"]) == first["commit"]
    assert (await (await Client().get("by:hand")).status()).branch == second["branch"]
    assert "absolute" in execute(request | {"repo": "."})["result"]["reason"]
    assert execute({"gaol": "misspelt"})["status"] == "FAILED"
