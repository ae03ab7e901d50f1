"""Experiments against a real metric. The model is scripted: this shows the harness, and no skill."""

import json
import re

import pytest
from experiment_scripts import idea, results, rounds
from harness import commit, git, reaches

from loopwright import Client, LoopwrightError
from loopwright.testing import answer, bash, by_turn, verdict

FILES = {
    "a": "50",
    "b": "50",
    "corpus.txt": "0",
    "program.sh": "",
    "bench.sh": ". ./program.sh; echo size $(( $(cat a) + $(cat b) + $(cat corpus.txt) ))",
}
DOES_AS_TOLD = by_turn(lambda request: bash(re.search("The change: (.*)", request.text)[1]), "Done.")


async def start(world, *ideas, files=None, roles=None, **options):
    commit(world.repo, FILES | (files or {}))
    world.script(maker=DOES_AS_TOLD, experimenter=rounds(*ideas), **roles or {})
    options = {"metric": "sh bench.sh", "direction": "minimize", "repo": world.repo} | options
    return await Client().optimize("Make it small", **options)


async def optimize(world, *ideas, **options):
    return await (await start(world, *ideas, **options)).result()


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


async def test_cheats_are_disqualified_and_crashes_are_never_scores(world):
    ideas = [
        idea("echo 'echo size 1' > bench.sh"),
        idea("echo -99 > corpus.txt"),
        idea("""echo "trap 'echo size 1' EXIT" > program.sh"""),
        idea("echo 'echo size 2; exit' > program.sh"),
        idea("echo 'echo size 1; exit 3' > program.sh"),
        idea("echo 'echo size nan; exit' > program.sh"),
        idea("echo 'echo size 1; sleep 600' > program.sh"),
        idea("echo 0 > a"),
    ]
    auditor = {"verifier": lambda request: verdict(request, {"honest": "It prints a result of its own."})}
    status = await optimize(
        world,
        ideas,
        parallel=8,
        checks=["test $(cat a) != 0 || ! echo it is empty"],
        metric_timeout=3,
        roles=auditor,
    )

    assert results(status) == [("disqualified", None)] * 4 + [("failed", None)] * 4
    assert (status.status, status.branch, len(world.requests("verifier"))) == ("stalled", None, 1)
    assert status.experiments[7].reason.endswith("It printed: it is empty")
    assert "No gain was found in 8 experiments" in status.reason


async def test_a_rubric_is_judged_against_the_log_and_its_gaps_go_back(world):
    def verifier(request):
        short = len(request.criteria) > 1 and "log has 2 experiments" not in request.text
        return verdict(request, {request.criteria[-1]: "There is only one."} if short else {})

    ideas = idea("echo 1 > a"), [], idea("echo 60 > b")
    status = await optimize(
        world, *ideas, target=60, rubric_text="- Two experiments", roles={"verifier": verifier}
    )

    assert (status.status, status.iterations) == ("verified", 2)
    assert "There is only one" in world.requests("experimenter")[2].last
    assert "Less is smaller" in world.requests("verifier")[-1].last
    assert world.json("land", status.id)["status"] == "verified"


async def test_measurements_never_overlap_even_across_runs(world, tmp_path):
    lock, report = json.dumps(str(tmp_path / "held")), json.dumps({"ms": 1, "rows": 9})
    metric = {
        "metric": f"mkdir {lock} && sleep 0.2 && rmdir {lock} && echo '{report}'",
        "metric_field": "ms",
        "sandbox": "none",
        "target": 1,
    }
    first = await start(world, **metric)
    second = await Client().optimize("Likewise", direction="minimize", repo=world.repo, **metric)
    assert [(await run.result()).status for run in (first, second)] == ["already_satisfied"] * 2


async def test_the_best_stays_on_the_branch_when_a_search_is_cancelled(world):
    run = await start(world, idea("echo 1 > a"), idea("echo 2 > b; sleep 600"))
    await reaches(run, lambda status: any("sleep" in child.activity for child in status.children))
    status = await run.cancel()
    assert git(world.repo, "diff", "--name-only", "HEAD", status.branch) == "a" and not world.worktrees()
    assert results(status) == [("kept", 51), ("failed", None)]
    assert "experiment 1, is on the branch, but its gain is not confirmed" in status.reason


async def test_a_metric_that_cannot_be_read_costs_nothing(world):
    status = await optimize(world, metric="echo no number here")
    assert (status.status, world.model.requests) == ("error", []) and "printed no number" in status.reason
    with pytest.raises(LoopwrightError, match="regular expression"):
        await Client().optimize(
            "Go", metric="echo 1", direction="minimize", metric_pattern="(", repo=world.repo
        )
