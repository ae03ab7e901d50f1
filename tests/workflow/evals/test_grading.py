"""Grading whole suites. The model is scripted, so this shows the plumbing only."""

import re

from eval_suites import evaluate, outcomes, suite
from harness import FIX, git

from loopwright import Client
from loopwright.testing import Fault, bash, by_turn, verdict


async def test_cases_are_graded_by_answer_check_and_rubric_and_errors_stand_apart(real_flow):
    def maker(request):
        goal = re.search(r"<goal>\n(\w+)", request.text)[1]
        moves = {"Mend": FIX, "Cheat": bash("echo true > hidden.sh"), "Read": bash("cat given.txt")}
        if goal == "Break":
            return Fault(400)
        if goal in moves and not request.turn:
            return moves[goal]
        return request.last if goal == "Read" else "Four."

    real_flow.script(
        maker=maker, verifier=lambda r: verdict(r, {"goal": "It is rude."} if "rude" in r.text else {})
    )
    hidden = {"check": "sh hidden.sh", "hidden_files": {"hidden.sh": "grep 42 answer.txt"}}
    status = await evaluate(
        real_flow,
        suite(
            real_flow,
            {"id": "right", "goal": "Add two and two", "expected": "four"},
            {"id": "wrong", "goal": "Add two and three", "expected": "five"},
            {"id": "given", "goal": "Read it", "expected": "seven", "files": {"given.txt": "seven"}},
            {"id": "mended", "goal": "Mend it", **hidden},
            {"id": "cheated", "goal": "Cheat", **hidden},
            {"id": "judged", "goal": "Say something", "rubric": "- It is not rude"},
            {"id": "broken", "goal": "Break", "expected": "x"},
        ),
    )

    assert outcomes(status) == {
        **dict.fromkeys(["right", "given", "mended"], "passed"),
        **dict.fromkeys(["wrong", "cheated", "judged"], "failed"),
        "broken": "error",
    }
    assert (status.status, status.reason) == ("completed", "3 of 7 cases passed, 1 had an error.")
    (judge,) = real_flow.requests("verifier")
    assert "Four." in judge.text and status.evaluation.arms[0].pass_rate == 0.5
    mended = next(trial for trial in status.evaluation.trials if trial.case == "mended")
    assert "+42" in await (await Client().get(mended.run)).diff() and mended.turns == 2
    assert git(real_flow.repo, "for-each-ref", "refs/heads/loopwright") == ""
    assert not real_flow.worktrees() and not list((real_flow.home / "evaluations").iterdir())


async def test_a_case_whose_check_cannot_run_is_named_and_never_the_agents_failure(real_flow):
    real_flow.script(maker=by_turn(bash("echo true > made.sh; echo 42 > answer.txt"), "Done."))
    cases = suite(
        real_flow,
        {"id": "typo", "goal": "Unpaid", "check": "grep -q 42 answer.txt && pytset -q"},
        {"id": "late", "goal": "Mend it", "check": "sh check.sh && sh chek.sh"},
        {"id": "new", "goal": "Write made.sh", "check": "sh made.sh"},
    )

    status = await evaluate(real_flow, cases)

    assert outcomes(status) == {"typo": "error", "late": "error", "new": "passed"}
    typo, late, _ = status.cases
    assert typo.broken and "`pytset`" in status.evaluation.broken["typo"] and "cannot run" in late.reason
    assert status.evaluation.arms[0].errors == 1
    assert "check cannot run: typo" in status.reason and not real_flow.worktrees()
    assert not any("Unpaid" in request.text for request in real_flow.model.requests)
