"""Landing a result on today's tip, with a scripted model."""

from harness import CHECK, commit, git
from in_process import json_here


def test_a_result_lands_on_todays_tip_and_no_learn_leaves_memory_alone(world):
    result = json_here(world.repo, "goal", "Make it 42", "--check", CHECK, "--no-learn")
    assert result["status"] == "verified"
    assert git(world.repo, "status", "-s") == "" and world.requests("distiller") == []

    tip = commit(world.repo, {"today": "new"})
    landed = json_here(world.repo, "land", result["id"])

    assert (landed["status"], landed["base"], git(world.repo, "rev-parse", "HEAD")) == ("verified", tip, tip)
    assert [each["met"] for each in landed["criteria"]] == [True, True]
    assert git(world.repo, "show", f"{landed['branch']}:answer.txt", f"{landed['branch']}:today") == "42\nnew"
