"""Pieces, rivals and delegates, under one budget and one set of signals."""

import threading
import uuid

from fanout_plans import fan_out, obey, piece
from harness import CHECK, git, processes, until

from loopwright import Client
from loopwright.testing import Reply, answer, bash, by_turn, steps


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
