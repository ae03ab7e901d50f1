"""Pieces and rival attempts, with real merges and one budget."""

import re

import pytest
from fanout_plans import fan_out, obey, piece
from harness import CHECK, FIX, commit, git, reaches

from loopwright import Client, LoopwrightError
from loopwright.testing import bash, by_turn, call


@pytest.fixture(autouse=True)
def _obedient(real_flow):
    real_flow.script(maker=by_turn(obey, "Done."))


async def test_a_script_that_ends_on_a_goal_is_held_to_the_runs_own_checks(real_flow):
    script = real_flow.repo.parent / "script.py"
    script.write_text("await goal('RUN touch b END', checks=['test -e b'], branch=False)")
    result = await (await Client().run(script, repo=real_flow.repo, checks=[CHECK])).result()
    assert result.status == "unverified" and CHECK in result.reason


async def test_a_conflict_is_a_goal_of_its_own_and_the_pieces_that_passed_can_be_landed(real_flow):
    clashing = piece("a", "echo one > shared"), piece("b", "echo two > shared")
    failing = piece("c", "true", checks=["test -e c"])
    result = await (await fan_out(real_flow, *clashing, failing, max_stalls=1, id="all")).result()

    assert (result.status, real_flow.show(result, "shared")) == ("stalled", "one\ntwo")
    assert [child.phase for child in result.children].count("merge") == 1

    landed = await (await Client().land(["all"])).result()
    assert (landed.status, real_flow.show(landed, "shared")) == ("verified", "one\ntwo")
    assert sorted(re.findall(r"all/([\w-]+)", landed.goal)) == ["piece-a", "piece-b"]
    assert git(real_flow.repo, "rev-list", "--count", f"main..{landed.branch}") == "2"

    rest = await (await (await Client().get("all")).continue_(max_iterations=1)).result()
    assert rest.status == "max_iterations" and "test -e c" in rest.reason
    assert "RUN true END" in real_flow.requests("maker")[-1].text


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"each": "*.rs"}, "matches 0"),
        ({"plan_text": "- {id: a, gaol: x}"}, "goal"),
        ({"plan_text": "- {id: a, goal: x, after: [b]}"}, "not a piece"),
        ({"plan_text": "{{"}, "not JSON"),
    ],
)
async def test_a_bad_plan_is_refused_at_once(real_flow, options, named):
    with pytest.raises(LoopwrightError, match=named):
        await Client().fanout("x", repo=real_flow.repo, **options)


async def test_two_pieces_wait_for_approval_at_once(real_flow):
    real_flow.script(
        maker=by_turn(call("request_install", reason="Padding", packages=["left-pad"]), obey, "Done.")
    )
    run = await fan_out(real_flow, piece("a", "touch a"), piece("b", "touch b"))
    waiting = await reaches(run, lambda status: len(status.requests) == 2)
    with pytest.raises(LoopwrightError, match="Name one"):
        await run.reject()
    for request in waiting.requests:
        await run.reject(request.id)
    assert (await run.result()).status == "verified"


async def test_a_tight_budget_slows_the_tree_and_the_first_request_warms_the_cache(real_flow):
    result = await (
        await fan_out(real_flow, *(piece(name, f"touch {name}") for name in "abc"), budget=0.4)
    ).result()

    firsts = [request.usage for request in real_flow.requests("maker") if request.turn == 0]
    assert result.status == "verified"
    assert [usage["cache_read_input_tokens"] > 0 for usage in firsts] == [False, True, True]


async def test_of_several_attempts_the_smallest_verified_one_is_kept(real_flow):
    moves = iter([bash("echo 43 > answer.txt"), bash("echo 42 > answer.txt; seq 9 > bulk"), FIX])
    real_flow.script(maker=by_turn(lambda _: next(moves), "Done."))
    result = await real_flow.run(attempts=3, max_iterations=1)

    assert result.status == "verified" and "2 of 3" in result.reason and all(c.met for c in result.criteria)
    assert git(real_flow.repo, "diff", "--name-only", "main", result.branch) == "answer.txt"


async def test_the_number_of_agents_is_bounded(real_flow):
    pieces = piece("a", "touch a"), piece("b", "touch b")
    result = await (await fan_out(real_flow, *pieces, max_agents=3, learn=False)).result()
    assert not result.succeeded and "max_agents" in result.reason
    assert sum(request.turn == 0 for request in real_flow.model.requests) == 3


async def test_each_file_is_a_piece_and_a_printed_plan_reads_back(real_flow, tmp_path):
    commit(real_flow.repo, {"docs/it's.md": "", "docs/b.md": "", "c.txt": ""})
    printed = (
        await real_flow.cli("fanout", "Title them", "--each", "*.md", "--check", "test -s {}", "--plan-only")
    ).stdout
    (tmp_path / "plan.json").write_text(printed)
    assert real_flow.model.requests == []

    real_flow.script(
        maker=by_turn(
            lambda request: bash(f'echo T > "{request.text.split("the file `")[1].split("`")[0]}"'), "Done."
        )
    )
    result = await real_flow.json("fanout", "Title them", "--plan", tmp_path / "plan.json")
    assert (result["status"], len(result["criteria"])) == ("verified", 3)
