"""Evaluations. The model is scripted and answers by what its prompt holds: this shows the plumbing only."""

import asyncio
import re
import threading

import psutil
from eval_suites import analyst, evaluate, outcomes, questions, suite
from harness import FIX, git, reaches, until

from loopwright import Client
from loopwright.testing import Fault, bash, verdict


async def test_cases_are_graded_by_answer_check_and_rubric_and_errors_stand_apart(world):
    def maker(request):
        goal = re.search(r"<goal>\n(\w+)", request.text)[1]
        moves = {"Mend": FIX, "Cheat": bash("echo true > hidden.sh"), "Read": bash("cat given.txt")}
        if goal == "Break":
            return Fault(400)
        if goal in moves and not request.turn:
            return moves[goal]
        return request.last if goal == "Read" else "Four."

    world.script(
        maker=maker, verifier=lambda r: verdict(r, {"goal": "It is rude."} if "rude" in r.text else {})
    )
    hidden = {"check": "sh hidden.sh", "hidden_files": {"hidden.sh": "grep 42 answer.txt"}}
    status = await evaluate(
        world,
        suite(
            world,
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
    (judge,) = world.requests("verifier")
    assert "Four." in judge.text and status.evaluation.arms[0].pass_rate == 0.5
    mended = next(trial for trial in status.evaluation.trials if trial.case == "mended")
    assert "+42" in await (await Client().get(mended.run)).diff() and mended.turns == 2
    assert git(world.repo, "for-each-ref", "refs/heads/loopwright") == ""
    assert not world.worktrees() and not list((world.home / "evaluations").iterdir())


async def test_an_evaluation_resumes_after_a_kill_without_rerunning_finished_cases(world):
    go_on = threading.Event()

    def maker(request):
        reply = analyst(request)
        reply.stall = go_on if "item 2" in request.last else None
        return reply

    world.script(maker=maker)
    run = await Client().evaluate(suite(world, *questions(3)), repo=world.repo)
    await reaches(run, lambda status: sum(case.outcome == "failed" for case in status.cases) == 2)
    await until(lambda: len(world.requests("maker")) == 3)
    psutil.Process(world.stack.worker.alive().pid).kill()
    await until(lambda: not world.stack.worker.alive())
    go_on.set()
    await asyncio.to_thread(world.stack.up)

    assert set(outcomes(await run.result()).values()) == {"failed"}
    asked = sorted(re.search(r"item (\d)", request.last)[1] for request in world.requests("maker"))
    assert asked == ["0", "1", "2", "2"]
