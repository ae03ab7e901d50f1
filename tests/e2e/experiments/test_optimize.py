"""Experiments against a real metric. The model is scripted: this shows the harness, and no skill."""

import json
import re

import pytest
from harness import commit, git, reaches

from loopwright import Client, LoopwrightError
from loopwright.testing import answer, bash, by_turn, steps, verdict

FILES = {
    "a": "50",
    "b": "50",
    "corpus.txt": "0",
    "program.sh": "",
    "bench.sh": ". ./program.sh; echo size $(( $(cat a) + $(cat b) + $(cat corpus.txt) ))",
}
DOES_AS_TOLD = by_turn(lambda request: bash(re.search("The change: (.*)", request.text)[1]), "Done.")


def idea(change, kind="structural", builds_on=None):
    return {"hypothesis": f"Try {change}", "kind": kind, "change": change, "builds_on": builds_on}


def rounds(*ideas):
    lists = [*(each if isinstance(each, list) else [each] for each in ideas), []]
    return steps(*(answer({"analysis": "Less is smaller.", "experiments": each}) for each in lists))


async def start(world, *ideas, files=None, roles=None, **options):
    commit(world.repo, FILES | (files or {}))
    world.script(maker=DOES_AS_TOLD, experimenter=rounds(*ideas), **roles or {})
    options = {"metric": "sh bench.sh", "direction": "minimize", "repo": world.repo} | options
    return await Client().optimize("Make it small", **options)


async def optimize(world, *ideas, **options):
    return await (await start(world, *ideas, **options)).result()


def results(status):
    return [(each.result, each.value) for each in status.experiments]


async def test_a_line_that_gets_worse_and_then_best_is_kept(world):
    ideas = idea("echo 40 > a"), idea("echo 70 > b"), idea("echo 1 > a", builds_on=2), idea("echo 9 > a")
    distiller = {"distiller": answer({"proposals": []})}
    status = await optimize(world, *ideas, experiments=4, learn=True, roles=distiller, history_events=150)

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


async def test_parallel_winners_are_combined_and_measured_again(world):
    status = await optimize(
        world, [idea("echo 40 > a"), idea("echo 30 > b")], parallel=2, target=70, max_agents=2
    )

    assert results(status) == [("kept", 90), ("kept", 80), ("kept", 70)]
    assert (status.status, status.iterations, status.experiments[2].kind) == ("verified", 2, "combined")
    assert (world.show(status, "a"), world.show(status, "b")) == ("40", "30")


async def test_small_scalar_gains_force_a_structural_attempt(world):
    tunings = [idea(f"echo {size} > a", "scalar") for size in (49, 50, 51)]
    status = await optimize(
        world, tunings, tunings[0], idea("echo 9 > b"), parallel=3, experiments=4, target=5
    )

    assert [each.kind for each in status.experiments] == ["scalar"] * 3 + ["structural"]
    assert "was refused" in world.requests("experimenter")[2].last
    assert status.status == "max_iterations" and "misses the target of 5" in status.reason and status.branch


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


@pytest.mark.parametrize(("fresh", "ending"), [(100, "max_iterations"), (70, "verified")])
async def test_a_noisy_gain_is_reported_as_measured_afresh(world, tmp_path, fresh, ending):
    """Without a sandbox, so that the metric can count its calls: the winner is lucky until the final."""
    script = f"""
import json, pathlib
log, changed = pathlib.Path({str(tmp_path / "calls")!r}), open("a").read() != "50"
log.write_text(calls := (log.read_text() if log.exists() else "") + "on"[changed])
print(json.dumps({{"ms": (100 if not changed else 50 if len(calls) <= 9 else {fresh}) + len(calls) % 3}}))
"""
    status = await optimize(
        world,
        idea("echo 1 > a"),
        files={"bench.py": script},
        metric="python3 -S bench.py",
        metric_field="ms",
        experiments=1,
        measurements=3,
        sandbox="none",
    )

    assert (status.status, status.metric.deterministic, round(status.metric.baseline.deviation)) == (
        ending,
        False,
        1,
    )
    assert (tmp_path / "calls").read_text() == "ooo" + "noonno" + "noonnoon"
    assert round(status.metric.confirmation.after.mean, -1) == fresh and status.experiments[0].value < 53
    assert ("No gain was confirmed" in status.reason) == (ending != "verified")


async def test_measurements_never_overlap_even_across_runs(world, tmp_path):
    lock = json.dumps(str(tmp_path / "held"))
    metric = {
        "metric": f"mkdir {lock} && sleep 0.2 && rmdir {lock} && echo 1",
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
