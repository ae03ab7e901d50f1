"""Experiments against a real metric. The model is scripted: this shows the harness, and no skill."""

from experiment_scripts import idea, optimize, results

from loopwright import Client
from loopwright.testing import answer


async def test_a_line_that_gets_worse_and_then_best_is_kept(world):
    ideas = idea("echo 40 > a"), idea("echo 70 > b"), idea("echo 1 > a", builds_on=2), idea("echo 9 > a")
    distiller = {"distiller": answer({"proposals": []})}
    status = await optimize(world, *ideas, experiments=4, max_agents=2, roles=distiller, history_events=150)

    assert results(status) == [("kept", 90), ("worse", 110), ("kept", 71), ("worse", 79)]
    assert [each.best_value for each in status.experiments] == [90, 90, 71, 71]
    assert (status.status, world.show(status, "a"), world.show(status, "b")) == ("verified", "1", "70")
    assert "from 100 to 71" in status.reason and status.metric.deterministic and not world.worktrees()
    assert "Open line: 2" in world.requests("experimenter")[2].last and status.answer == "Less is smaller."
    assert "Try echo 9 > a (made it worse)" in (world.repo / "STATE.md").read_text()
    assert "+70" in await (await Client().get(status.experiments[1].run)).diff()
    assert len([each for each in await world.histories(status.id) if each.workflow_id == status.id]) > 1
