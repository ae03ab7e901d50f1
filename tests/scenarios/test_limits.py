"""Every run ends, within its money and its time."""

import itertools
import threading
import uuid

import pytest
from harness import FIX, history_bytes, processes, reaches, until

from loopwright import LoopwrightError
from loopwright.testing import bash, by_turn


def _dear(reply, **usage):
    reply.usage = {"input_tokens": 0, "cache_creation_input_tokens": 0, "output_tokens": 0} | usage
    return reply


@pytest.mark.parametrize(
    ("options", "setting"),
    [({"model": "mystery"}, "`model`"), ({"tiers": {"grader": "mystery"}}, "tiers.grader")],
)
async def test_a_model_without_a_price_is_refused(world, options, setting):
    with pytest.raises(LoopwrightError, match=f"{setting}.*no price"):
        await world.start(**options)


async def test_cache_reads_are_priced_and_the_budget_stops_the_run(world):
    count = itertools.count()
    world.script(maker=lambda _: _dear(bash(f"echo {next(count)} > n"), cache_read_input_tokens=100_000))
    result = await world.run(budget=0.4)

    calls = world.requests("maker")
    assert result.status == "out_of_budget"
    assert result.cost_usd == pytest.approx(0.01 * len(calls)) and 0.05 < result.cost_usd <= 0.4
    assert calls[-1].max_tokens < calls[0].max_tokens
    assert world.show(result, "n") == str(len(calls) - 1)


async def test_work_done_with_the_last_of_the_budget_is_still_verified(world):
    world.script(maker=lambda request: _dear(bash("echo 42 > answer.txt"), output_tokens=request.max_tokens))
    result = await world.run(budget=0.1)

    assert (result.status, len(world.requests("maker"))) == ("verified", 1)
    assert result.cost_usd <= 0.1


async def test_the_daily_cap_makes_a_run_wait(world):
    run = await world.start(daily_budget=0.0001, max_wait=2)
    assert "daily cap" in (await reaches(run, "waiting")).reason
    assert (await run.result()).status == "blocked"
    assert world.model.requests == []


async def test_a_call_in_flight_holds_its_money_against_other_runs(own_world):
    world, answered = own_world, threading.Event()
    world.script(maker=by_turn(lambda _: answered.wait(60) and FIX, "Done."))
    first = await world.start(daily_budget=0.5)
    await until(lambda: world.model.requests)
    second = await world.start(daily_budget=0.5)

    async def was_told_to_wait():
        return any(b"wait for its turn" in history_bytes(each) for each in await world.histories(second.id))

    await until(was_told_to_wait)
    assert len(world.model.requests) == 1
    answered.set()
    assert [(await run.result()).status for run in (first, second)] == ["verified"] * 2


async def test_the_deadline_stops_a_command_and_keeps_the_work(world):
    marker = f"sleep 600.{uuid.uuid4().int % 10**9}"
    world.script(maker=bash(f"echo half > work; {marker}"))
    result = await world.run(timeout=15)

    assert result.status == "timed_out"
    assert world.show(result, "work") == "half"
    assert processes(marker) == []


async def test_cancelling_stops_a_command_and_keeps_the_work(world):
    marker = f"600.{uuid.uuid4().int % 10**9}"
    world.script(maker=bash(f"echo half > work; sleep {marker[:5]}''{marker[5:]}"))
    run = await world.start()
    await until(lambda: processes(f"sleep {marker}"))
    result = await run.cancel()

    assert result.status == "cancelled"
    assert world.show(result, "work") == "half"
    assert processes(marker) == [] and len(world.model.requests) == 1


@pytest.mark.parametrize(
    ("check", "named"), [("pytset -q", "`pytset`"), ("pytest --bogus", "--bogus"), ("echo 'open", "valid")]
)
async def test_a_check_that_cannot_run_is_an_error_before_any_spend(world, check, named):
    result = await world.run(checks=[check])

    assert result.status == "error" and named in result.reason
    assert world.model.requests == []


async def test_unruly_commands_return_on_time(world):
    marker = f"sleep 600.{uuid.uuid4().int % 10**9}"
    world.script(maker=by_turn(bash("yes"), bash("cat"), bash(f"{marker} & echo left"), FIX, "Done."))
    result = await world.run(command_timeout=2)

    _, endless, waiting, forked, _ = world.requests("maker")
    assert result.status == "verified"
    assert "time limit" in endless.last and len(endless.last) < 17_000
    assert "no output" in waiting.last and "left" in forked.last
    assert processes(marker) == []
