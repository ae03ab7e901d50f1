"""A fan-out from its plan to what it learns."""

import pytest
from fanout_plans import fan_out, obey, piece
from harness import CHECK, git

from loopwright.testing import answer, by_turn, steps


async def test_a_planned_goal_is_merged_in_order_verified_whole_and_noted_once(real_flow):
    pieces = [
        piece("c", "cat a b > c", "a", "b", checks=["grep B c"], tier="grader"),
        piece("a", "echo A > a; echo 42 > answer.txt", criteria=["It says A"]),
        piece("b", "echo B > b"),
    ]
    circular = answer({"pieces": [piece("x", "true", "x")]})
    real_flow.script(planner=steps(circular, answer({"pieces": pieces})), maker=by_turn(obey, "Done."))
    result = await (await fan_out(real_flow, checks=[CHECK], learn=True)).result()

    assert (result.status, real_flow.show(result, "c")) == ("verified", "A\nB")
    assert "wait for each other" in real_flow.requests("planner")[1].last
    assert [child.phase for child in result.children] == ["plan", "pieces", "pieces", "pieces", "verify"]
    assert [criterion.command for criterion in result.criteria] == [CHECK, "grep B c", None]
    assert (
        real_flow.requests("maker")[-1].model == "claude-haiku-5-5"
        and "Do it all" in real_flow.requests("maker")[0].text
    )
    assert 0 < result.cost_usd == pytest.approx(sum(child.cost_usd for child in result.children))
    assert git(real_flow.repo, "branch", "--format=%(refname:short)").split() == [result.branch, "main"]
    assert not real_flow.requests("distiller") and result.id in (real_flow.repo / "STATE.md").read_text()
    assert "pieces: 3 verified" in (await real_flow.cli("status", result.id)).stdout
