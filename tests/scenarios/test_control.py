"""Pausing, steering, extending and approving, from each of the places that a user can."""

import json
import threading
from datetime import UTC, datetime

import pytest
from harness import CHECK, FIX, FIXER, commit, git, history_bytes, reaches, until
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from loopwright import Client, LoopwrightError
from loopwright.testing import Reply, bash, by_turn, steps, verdict


@pytest.fixture
def gate():
    """Holds a scripted reply back until the test has acted."""
    event = threading.Event()
    event.before = lambda reply: lambda _: event.wait(60) and reply
    yield event
    event.set()


def asks_a_person(request):
    return verdict(request, needs_human=True)


async def test_a_pause_outlasts_a_restart(own_world, gate):
    world = own_world
    world.script(maker=by_turn(gate.before(FIX), "Done."))
    run = await world.start()
    await until(lambda: world.model.requests)
    await run.pause()
    gate.set()
    await reaches(run, lambda status: status.cost_usd)
    world.stack.up(restart=True)

    async def maker_is_held():
        return any(b'"kind":"held"' in history_bytes(each) for each in await world.histories(run.id))

    await until(maker_is_held)
    assert (await run.status()).status == "paused" and len(world.model.requests) == 1
    await run.resume()
    assert (await run.result()).status == "verified"


async def test_a_signal_that_is_not_obeyed_in_time_is_said_to_stand(world, monkeypatch):
    world.script(maker=bash("sleep 600"))
    run = await world.start()
    monkeypatch.setattr("loopwright.client.handle._OBEYS_WITHIN", 0)
    with pytest.raises(LoopwrightError, match="Do not send it again"):
        await run.pause()
    await reaches(run, "paused")
    await run.cancel()


async def test_paused_time_does_not_count_against_the_deadline(world):
    world.script(maker=bash("sleep 600"))
    run = await world.start(timeout=8, max_wait=9)
    await run.pause()
    assert (await run.result()).status == "blocked"


async def test_steering_reaches_the_maker_on_its_next_turn_and_the_verifier_too(world, gate):
    world.script(maker=by_turn(gate.before(FIX), "Done."))
    run = await world.start()
    await until(lambda: world.model.requests)
    assert "Steered" in world.cli("steer", run.id, "Mind the <gap>").stdout
    gate.set()

    assert (await run.result()).iterations == 1
    assert "Mind the <gap>" in world.requests("maker")[1].last
    assert "Mind the <gap>" in world.requests("verifier")[0].text


async def test_steering_that_comes_during_the_last_verification_is_not_lost(world, gate):
    world.script(maker=FIXER, verifier=lambda request: gate.wait(60) and verdict(request))
    run = await world.start()
    await until(lambda: world.requests("verifier"))
    await run.steer("One more thing")
    gate.set()

    result = await run.result()
    assert (result.status, result.iterations) == ("verified", 2)
    assert "One more thing" in world.requests("maker")[-1].last


async def test_extending_adds_to_the_limits_through_continue_as_new(world, gate):
    world.script(maker=by_turn(gate.before("Not yet."), FIX, "Done."))
    run = await world.start(max_iterations=1, budget=2, history_events=20)
    assert (
        world.json("extend", run.id, "--iterations", "2", "--timeout", "1h")["limits"]["max_iterations"] == 3
    )
    await run.extend()
    gate.set()

    result = await run.result()
    assert (result.status, result.limits.max_iterations, result.limits.budget) == ("verified", 4, 4)
    assert result.limits.timeout == 49 * 3600
    assert [history.workflow_id for history in await world.histories(run.id)].count(run.id) > 1


async def test_extending_lifts_the_daily_cap(world):
    run = await world.start(daily_budget=0.0001)
    await reaches(run, "waiting")
    await run.extend(daily_budget=10_000)
    assert (await run.result()).status == "verified"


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


async def test_a_malformed_signal_never_wedges_a_run(world):
    run = await world.start(require_approval=True)
    await reaches(run, "waiting")
    handle = (await world.temporal()).get_workflow_handle(run.id)
    broken = RawValue(Payload(metadata={"encoding": b"json/plain"}, data=b"{oops"))
    for name in ("steer", "extend", "approve", "reject", "_wait", "_wake", "unheard-of"):
        for payload in ([7], [{"budget": -1}], [[1], 2], [b"\xff"], [broken], [{"budget": 1e308}]):
            await handle.signal(name, args=payload)
    for name in ("steer", "_wait", "_wake"):
        await handle.signal(name)
    await handle.signal("approve", "no-such-request")

    status = await reaches(run, lambda status: "Name one" in status.events[-1].text)
    assert (status.status, status.limits.budget) == ("waiting", 10)
    await run.approve()
    assert (await run.result()).status == "verified"


async def test_the_verifier_can_leave_it_to_a_person(world):
    world.script(maker=FIXER, verifier=asks_a_person)
    done = world.cli("goal", "Make it 42", "--check", CHECK, "--id", "asked")
    assert done.returncode == 3 and "has to decide" in done.stdout and "+42" in done.stdout

    world.cli("reject", "asked", "--reason", "Not like that")
    result = await (await Client().get("asked")).result()
    assert result.status == "rejected" and "Not like that" in result.reason
    assert "has ended" in world.cli("approve", "asked").stderr


async def test_steering_answers_a_question_and_a_rejection_outlives_its_run(world):
    world.script(maker=FIXER, verifier=steps(asks_a_person, asks_a_person, verdict))
    run = await world.start(retention="zero")
    await reaches(run, "waiting")
    await run.steer("I meant this")
    await reaches(run, lambda status: status.requests and status.iterations == 2)
    await run.reject(reason="Too clever")
    await run.result()

    again = await reaches(await run.continue_(), "waiting")
    assert "Too clever" in world.requests("maker")[-1].text
    assert any("retention" in event.text for event in again.events)


async def test_money_that_comes_during_the_last_verification_is_used(world, gate):
    def spend_all(request):
        return Reply(FIX.content, stop_reason="tool_use", usage={"output_tokens": request.max_tokens})

    unmet = steps(lambda request: gate.wait(60) and verdict(request, failing={"goal": "More"}), verdict)
    world.script(maker=by_turn(spend_all, bash("touch more"), "Done."), verifier=unmet)
    run = await world.start(budget=0.1)
    await until(lambda: world.requests("verifier"))
    await run.extend(budget=5)
    gate.set()
    assert (await run.result()).status == "verified"


async def test_time_with_the_stack_down_does_not_count_against_the_deadline(own_world, gate):
    world = own_world
    world.script(maker=by_turn(gate.before(FIX), "Done."))
    run = await world.start(timeout=40)
    await until(lambda: world.model.requests)
    started = (await run.status()).started_at
    world.stack.down()
    gate.set()
    await until(lambda: (datetime.now(UTC) - started).total_seconds() > 41)
    assert (await run.result()).status == "verified"


async def test_approval_never_overrides_a_failing_check(world, gate):
    world.script(maker=gate.before("Done."))
    run = await world.start(require_approval=True, max_iterations=1)
    with pytest.raises(LoopwrightError, match="No request"):
        await run.approve()
    await (await world.temporal()).get_workflow_handle(run.id).signal("approve")
    gate.set()
    assert (await run.result()).status == "max_iterations"


async def test_requests_are_listed_first_and_survive_a_restart(own_world):
    world = own_world
    runs = [await world.start(require_approval=True) for _ in range(2)]
    before = [(await reaches(run, "waiting")).requests for run in runs]
    newest = await world.run()
    world.stack.down()
    world.stack.up()

    assert [status.id for status in await Client().runs()] == [runs[1].id, runs[0].id, newest.id]
    assert [(await run.status()).requests for run in runs] == before
    await runs[0].approve()
    assert (await runs[0].result()).status == "verified"


async def test_a_request_expires_ungranted(world):
    result = await world.run(require_approval=True, approval_timeout=1)
    assert result.status == "blocked" and "expired" in result.reason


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
