"""Evaluations. The model is scripted and answers by what its prompt holds: this shows the plumbing only."""

import asyncio
import re
import threading

import psutil
import pytest
from eval_suites import analyst, outcomes, questions, suite
from harness import reaches, until

from loopwright import Client

pytestmark = pytest.mark.usefixtures("lean")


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
