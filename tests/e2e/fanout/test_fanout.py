"""Pieces, rivals and delegates, under one budget and one set of signals."""

import json
import threading
import uuid

import pytest
from harness import CHECK, FIX, commit, git, processes, reaches, until

from loopwright import Client, LoopwrightError
from loopwright.testing import Reply, answer, bash, by_turn, call, steps


def piece(name, command, *after, **more):
    """A piece whose goal tells the scripted maker what to run."""
    return {"id": name, "goal": f"RUN {command} END", "after": list(after), **more}


def obey(request):
    if "conflicts in" in request.text:
        return bash("printf 'one\\ntwo\\n' > shared")
    return bash(request.text.split("RUN ")[1].split(" END")[0])


async def fan_out(world, *pieces, **options):
    plan = json.dumps({"pieces": pieces}) if pieces else None
    return await Client().fanout("Do it all", repo=world.repo, plan_text=plan, **options)


@pytest.fixture(autouse=True)
def _obedient(world):
    world.script(maker=by_turn(obey, "Done."))


async def test_a_planned_goal_is_merged_in_order_verified_whole_and_learned_from_once(world):
    pieces = [
        piece("c", "cat a b > c", "a", "b", checks=["grep B c"], tier="grader"),
        piece("a", "echo A > a; echo 42 > answer.txt", criteria=["It says A"]),
        piece("b", "echo B > b"),
    ]
    circular = answer({"pieces": [piece("x", "true", "x")]})
    world.script(
        planner=steps(circular, answer({"pieces": pieces})),
        maker=by_turn(obey, "Done."),
        distiller=answer({"proposals": []}),
    )
    result = await (await fan_out(world, checks=[CHECK], learn=True)).result()

    assert (result.status, world.show(result, "c")) == ("verified", "A\nB")
    assert "wait for each other" in world.requests("planner")[1].last
    assert [child.phase for child in result.children] == ["plan", "pieces", "pieces", "pieces", "verify"]
    assert [criterion.command for criterion in result.criteria] == [CHECK, "grep B c", None]
    assert (
        world.requests("maker")[-1].model == "claude-haiku-5-5"
        and "Do it all" in world.requests("maker")[0].text
    )
    assert result.cost_usd > sum(child.cost_usd for child in result.children) > 0
    assert git(world.repo, "branch", "--format=%(refname:short)").split() == [result.branch, "main"]
    assert len(world.requests("distiller")) == 1 and result.id in (world.repo / "STATE.md").read_text()
    assert "pieces: 3 verified" in world.cli("status", result.id).stdout


async def test_a_script_that_ends_on_a_goal_is_held_to_the_runs_own_checks(world):
    script = world.repo.parent / "script.py"
    script.write_text("await goal('RUN touch b END', checks=['test -e b'], branch=False)")
    result = await (await Client().run(script, repo=world.repo, checks=[CHECK])).result()
    assert result.status == "unverified" and CHECK in result.reason


async def test_a_conflict_is_a_goal_of_its_own(world):
    result = await (
        await fan_out(world, piece("a", "echo one > shared"), piece("b", "echo two > shared"))
    ).result()

    assert (result.status, world.show(result, "shared")) == ("verified", "one\ntwo")
    assert [child.phase for child in result.children].count("merge") == 1


def test_each_file_is_a_piece_and_a_printed_plan_reads_back(world, tmp_path):
    commit(world.repo, {"docs/it's.md": "", "docs/b.md": "", "c.txt": ""})
    printed = world.cli(
        "fanout", "Title them", "--each", "*.md", "--check", "test -s {}", "--plan-only"
    ).stdout
    (tmp_path / "plan.json").write_text(printed)
    assert world.model.requests == []

    world.script(
        maker=by_turn(
            lambda request: bash(f'echo T > "{request.text.split("the file `")[1].split("`")[0]}"'), "Done."
        )
    )
    result = world.json("fanout", "Title them", "--plan", tmp_path / "plan.json")
    assert (result["status"], len(result["criteria"])) == ("verified", 3)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"each": "*.rs"}, "matches 0"),
        ({"plan_text": "- {id: a, gaol: x}"}, "goal"),
        ({"plan_text": "- {id: a, goal: x, after: [b]}"}, "not a piece"),
        ({"plan_text": "{{"}, "not JSON"),
    ],
)
async def test_a_bad_plan_is_refused_at_once(world, options, named):
    with pytest.raises(LoopwrightError, match=named):
        await Client().fanout("x", repo=world.repo, **options)


async def test_signals_reach_every_child_and_cancel_stops_them_all(world):
    marker, go = f"600.{uuid.uuid4().int % 10**9}", threading.Event()
    sleep = bash(f"touch half; sleep {marker[:5]}''{marker[5:]}")
    world.script(maker=by_turn(lambda request: Reply(bash("true").content, "tool_use", stall=go), sleep))
    run = await fan_out(world, *(piece(name, "true") for name in "abc"), agents_at_once=2)
    await until(lambda: len(world.model.requests) == 2)
    await run.steer("All of you")
    go.set()
    await until(lambda: len(processes(f"sleep {marker}")) == 2)
    result = await run.cancel()

    assert result.status == "cancelled" and [child.status for child in result.children] == ["cancelled"] * 2
    assert ["All of you" in request.last for request in world.model.requests] == [False, False, True, True]
    assert processes(marker) == [] and "half" in await (await Client().get(result.children[0].id)).diff()


async def test_two_pieces_wait_for_approval_at_once(world):
    world.script(
        maker=by_turn(call("request_install", reason="Padding", packages=["left-pad"]), obey, "Done.")
    )
    run = await fan_out(world, piece("a", "touch a"), piece("b", "touch b"))
    waiting = await reaches(run, lambda status: len(status.requests) == 2)
    with pytest.raises(LoopwrightError, match="Name one"):
        await run.reject()
    for request in waiting.requests:
        await run.reject(request.id)
    assert (await run.result()).status == "verified"


async def test_a_tight_budget_slows_the_tree_and_the_first_request_warms_the_cache(world):
    result = await (
        await fan_out(world, *(piece(name, f"touch {name}") for name in "abcd"), budget=0.4)
    ).result()

    firsts = [request.usage for request in world.requests("maker") if request.turn == 0]
    assert result.status == "verified"
    assert [usage["cache_read_input_tokens"] > 0 for usage in firsts] == [False, True, True, True]


async def test_of_several_attempts_the_smallest_verified_one_is_kept(world):
    moves = iter([bash("echo 43 > answer.txt"), bash("echo 42 > answer.txt; seq 9 > bulk"), FIX])
    world.script(maker=by_turn(lambda _: next(moves), "Done."))
    result = await world.run(attempts=3, max_iterations=1)

    assert result.status == "verified" and "2 of 3" in result.reason and all(c.met for c in result.criteria)
    assert git(world.repo, "diff", "--name-only", "main", result.branch) == "answer.txt"
