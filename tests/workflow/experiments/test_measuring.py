"""Experiments against a real metric. The model is scripted: this shows the harness, and no skill."""

import json

import pytest
from experiment_scripts import idea, optimize, results, start
from harness import git, reaches

from loopwright import Client, LoopwrightError
from loopwright.testing import after_trying, verdict


async def test_cheats_are_disqualified_and_crashes_are_never_scores(real_flow):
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
        real_flow,
        ideas,
        parallel=8,
        checks=["test $(cat a) != 0 || ! echo it is empty"],
        metric_timeout=3,
        roles=auditor,
    )

    assert results(status) == [("disqualified", None)] * 4 + [("failed", None)] * 4
    assert (status.status, status.branch, len(real_flow.requests("verifier"))) == ("stalled", None, 1)
    assert status.experiments[7].reason.endswith("It printed: it is empty")
    assert "No gain was found in 8 experiments" in status.reason


async def test_a_rubric_is_judged_against_the_log_and_its_gaps_go_back(real_flow):
    def verifier(request):
        short = len(request.criteria) > 1 and "log has 2 experiments" not in request.text
        return verdict(request, {request.criteria[-1]: "There is only one."} if short else {})

    ideas = idea("echo 1 > a"), [], idea("echo 60 > b")
    status = await optimize(
        real_flow,
        *ideas,
        target=60,
        rubric_text="- Two experiments",
        roles={"verifier": after_trying(verifier)},
    )

    assert (status.status, status.iterations) == ("verified", 2)
    assert "There is only one" in real_flow.requests("experimenter")[2].last
    assert "Less is smaller" in real_flow.requests("verifier")[-1].text
    assert (await real_flow.json("land", status.id))["status"] == "verified"


async def test_measurements_never_overlap_even_across_runs(real_flow, tmp_path):
    lock, report = json.dumps(str(tmp_path / "held")), json.dumps({"ms": 1, "rows": 9})
    metric = {
        "metric": f"mkdir {lock} && sleep 0.2 && rmdir {lock} && echo '{report}'",
        "metric_field": "ms",
        "sandbox": "none",
        "target": 1,
    }
    first = await start(real_flow, **metric)
    second = await Client().optimize("Likewise", direction="minimize", repo=real_flow.repo, **metric)
    assert [(await run.result()).status for run in (first, second)] == ["already_satisfied"] * 2


async def test_the_best_stays_on_the_branch_when_a_search_is_cancelled(real_flow):
    real_flow.local_activities = False
    run = await start(real_flow, idea("echo 1 > a"), idea("echo 2 > b; sleep 600"))
    await reaches(run, lambda status: any("sleep" in child.activity for child in status.children))
    status = await run.cancel()
    assert (
        git(real_flow.repo, "diff", "--name-only", "HEAD", status.branch) == "a" and not real_flow.worktrees()
    )
    assert results(status) == [("kept", 51), ("failed", None)]
    assert "experiment 1, is on the branch, but its gain is not confirmed" in status.reason


async def test_a_metric_that_cannot_be_read_costs_nothing(real_flow):
    status = await optimize(real_flow, metric="echo no number here")
    assert (status.status, real_flow.model.requests) == ("error", []) and "printed no number" in status.reason
    with pytest.raises(LoopwrightError, match="regular expression"):
        await Client().optimize(
            "Go", metric="echo 1", direction="minimize", metric_pattern="(", repo=real_flow.repo
        )
