"""Pausing, steering, extending and approving, from each of the places that a user can."""

import json
import threading

import psutil
import pytest
from harness import FIX, commit, git, history_bytes, reaches, until

from loopwright import Client, LoopwrightError
from loopwright.testing import bash, by_turn, steps

pytestmark = pytest.mark.usefixtures("lean")


@pytest.fixture
def gate():
    """Holds a scripted reply back until the test has acted."""
    event = threading.Event()
    event.before = lambda reply: lambda _: event.wait(60) and reply
    yield event
    event.set()


async def test_a_pause_and_requests_outlast_a_restart_and_requests_are_listed_first(world, gate):
    asking = [await world.start(require_approval=True) for _ in range(2)]
    before = [(await reaches(run, "waiting")).requests for run in asking]
    world.model.requests.clear()
    world.script(maker=by_turn(gate.before(FIX), "Done."))
    paused = await world.start()
    await until(lambda: world.model.requests)
    await paused.pause()
    gate.set()
    await reaches(paused, lambda status: status.cost_usd)
    world.stack.down()
    world.stack.up()

    async def maker_is_held():
        return any(b'"kind":"held"' in history_bytes(each) for each in await world.histories(paused.id))

    await until(maker_is_held)
    assert (await paused.status()).status == "paused" and len(world.model.requests) == 1
    assert [(await run.status()).requests for run in asking] == before
    await paused.resume()
    assert (await paused.result()).status == "verified"
    assert [status.id for status in await Client().runs()][:3] == [asking[1].id, asking[0].id, paused.id]
    await asking[0].approve()
    assert (await asking[0].result()).status == "verified"


@pytest.mark.quick
async def test_the_client_and_the_command_line_control_a_run(world, gate):
    world.script(maker=by_turn(gate.before(FIX), "Done."))
    run = await world.start(daily_budget=0.0001, max_iterations=1)
    assert "daily cap" in (await reaches(run, "waiting")).reason
    with pytest.raises(LoopwrightError, match="No request"):
        await run.approve()
    await run.extend(daily_budget=10_000)
    await until(lambda: world.model.requests)

    limits = world.json("extend", run.id, "--iterations", "2", "--timeout", "1h")["limits"]
    assert (limits["max_iterations"], limits["timeout"]) == (3, 25 * 3600)
    assert (await run.extend()).limits.max_iterations == 4
    assert "Steered" in world.cli("steer", run.id, "Mind the <gap>").stdout
    assert (await run.pause()).status == "paused"
    assert f"Paused (by {psutil.Process().username()}@" in world.cli("status", run.id).stdout
    await run.resume()
    gate.set()

    result = await run.result()
    assert (result.status, result.iterations) == ("verified", 1)
    assert "Mind the <gap>" in world.requests("maker")[1].last
    assert "Mind the <gap>" in world.requests("verifier")[0].text


async def test_the_temporal_cli_controls_a_run(world, temporal_cli, gate):
    def send(name, *payload):
        done = world.temporal_cli(temporal_cli, "signal", "-w", run.id, "--name", name, *payload)
        assert done.returncode == 0, done.stderr

    world.script(maker=by_turn(gate.before(FIX), "Done."))
    run = await world.start(require_approval=True)
    send("pause")
    send("steer", "-i", '"By hand"')
    send("extend", "-i", '{"budget": 5}')
    await reaches(run, lambda status: status.limits.budget == 15)
    queried = world.temporal_cli(temporal_cli, "query", "-w", run.id, "--name", "status").stdout
    assert json.loads(queried)["queryResult"][0]["status"] == "paused"
    gate.set()
    send("resume")
    await reaches(run, "waiting")
    send("approve")

    assert (await run.result()).status == "verified"
    assert "By hand" in world.requests("maker")[-1].text


async def test_continue_starts_from_the_branch_the_gaps_and_the_steering(world, gate):
    world.script(maker=by_turn(gate.before(bash("echo 43 > answer.txt; touch half")), "Done."))
    first = await world.start(max_iterations=1)
    await first.steer("Keep it short")
    gate.set()
    ended = await first.result()
    git(world.repo, "checkout", "-q", ended.branch)
    commit(world.repo, {"mine": "by hand"})
    git(world.repo, "checkout", "-q", "main")
    world.script(maker=steps(FIX, "Done."))
    world.model.requests.clear()

    result = world.json("continue", first.id)
    assert (result["status"], result["base"]) == ("verified", ended.base)
    assert git(world.repo, "diff", "--name-only", "main", result["branch"]).split() == [
        "answer.txt",
        "half",
        "mine",
    ]
    opening = world.requests("maker")[0].text
    assert "the answer is 43" in opening and "Keep it short" in opening
