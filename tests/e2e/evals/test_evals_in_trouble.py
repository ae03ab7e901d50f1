"""Evaluations that meet trouble. The model is scripted: this shows the plumbing only."""

import re

import pytest
from harness import commit, until
from test_evals import HELPFUL, analyst, evaluate, improving, outcomes, questions, suite, with_skill

from loopwright import Client, LoopwrightError
from loopwright.features.evals.logic.results import gate_decision
from loopwright.features.evals.schema.results import TrialResult
from loopwright.testing import bash, by_turn, call


async def test_a_short_budget_still_leaves_pairs(world):
    costly = call("submit", answer="0.5")
    costly.usage = {"output_tokens": 90_000}
    world.script(maker=lambda _: "0.5" if len(world.model.requests) < 2 else costly)
    cases = suite(world, *questions(3))

    status = await evaluate(world, cases, arms=["none", "memory"], budget=0.9, agents_at_once=1)

    assert (status.status, status.evaluation.gains[0].gain.cases) == ("out_of_budget", 1)


async def test_what_a_trial_installed_is_there_when_it_is_graded(world):
    commit(
        world.repo, {"loopwright.toml": 'install = "mkdir vendor; cd vendor; touch"', ".gitignore": "vendor"}
    )
    world.script(maker=by_turn(call("request_install", packages=["thing"], reason="It is needed."), "Done."))
    case = {"id": "a", "goal": "Use the thing", "check": "test -e vendor/thing"}

    assert outcomes(await evaluate(world, suite(world, case), allow_deps=True)) == {"a": "passed"}


@pytest.mark.parametrize(("errors", "decision"), [(1, "promoted"), (8, "inconclusive")])
def test_an_edit_is_not_promoted_by_turning_passes_into_errors(errors, decision):
    moves = [("failed", "passed")] * 10 + [("passed", "error")] * errors
    trials = [
        TrialResult(case=str(case), arm=arm, outcome=outcome)
        for case, move in enumerate(moves)
        for arm, outcome in zip(("memory", "edit"), move, strict=True)
    ]
    assert gate_decision(trials, "memory", "edit", 0.05, 8)[1] == decision


async def test_a_later_improver_sees_no_held_out_failure_and_leaves_nothing_if_cancelled(world):
    with_skill(world, [*questions(1, "train"), *questions(1, "held_out", start=1)])
    mirrors = set((world.home / "mirrors").glob("*.git"))
    world.script(
        maker=analyst,
        improver=lambda _: improving(HELPFUL) if len(world.requests("improver")) < 2 else bash("sleep 600"),
    )
    run = await Client().evaluate(target="sums", job="improve", learn=True, repo=world.repo)
    await until(lambda: len(world.requests("improver")) == 2)

    status = await run.cancel()

    assert ("q1", "failed") in [(trial.case, trial.outcome) for trial in status.evaluation.trials]
    assert re.findall(r"item \d", world.requests("improver")[1].text) == ["item 0"]
    assert not world.worktrees() and len(set((world.home / "mirrors").glob("*.git")) - mirrors) == 1


async def test_what_could_not_finish_is_refused_before_any_spend(world):
    with_skill(world, questions(11, "held_out"))
    with pytest.raises(LoopwrightError, match="sequential evaluation takes at most 1,000"):
        await evaluate(world, "sums", sequential=True, repeats=100)
    with pytest.raises(LoopwrightError, match="`learn` is off"):
        await evaluate(world, target="sums", job="improve", learn=False)
    assert (
        "Every case is held out" in (await evaluate(world, target="sums", job="improve", learn=True)).reason
    )
    assert not world.model.requests
