"""Routing, refusals, API faults and full contexts."""

import threading
import time

import pytest
from harness import FIX, reaches, until

from loopwright import LoopwrightError
from loopwright.testing import Fault, Reply, answer, bash, by_turn, refusal, say, steps

SONNET, OPUS, FABLE = "claude-sonnet-5-6", "claude-opus-5-6", "claude-fable-5-2"


def models(world, role="maker"):
    return [request.model for request in world.requests(role)]


def notes(result, kind):
    return " ".join(event.text for event in result.events if event.kind == kind)


async def test_the_router_picks_the_makers_tier(world):
    world.script(maker=steps(FIX, "Done."), router=answer({"explanation": "It is subtle", "tier": "expert"}))
    result = await world.run(model="auto", effort={"maker": "low"})

    assert models(world) == [OPUS, OPUS] and "It is subtle" in notes(result, "routing")
    assert [cost.role for cost in result.costs] == ["router", "maker", "verifier"]
    assert [request.body["output_config"]["effort"] for request in world.model.requests][1:] == [
        "low",
        "low",
        "high",
    ]


async def test_a_router_that_fails_leaves_the_default(world):
    world.script(maker=steps(FIX, "Done."), router=Fault(400))
    assert (await world.run(model="auto")).status == "verified" and models(world) == [SONNET, SONNET]


async def test_an_unpinned_maker_moves_up_after_two_failures(world):
    world.script(maker=steps(bash("echo TRIED > x"), "No.", "No.", FIX, "Done."))
    result = await world.run()

    assert models(world) == [SONNET] * 3 + [OPUS] * 2 and "2 iterations failed" in notes(result, "routing")
    fresh = world.requests("maker")[3]
    assert fresh.turn == 0 and "TRIED" in fresh.text and "Make the answer 42" in fresh.text


async def test_a_pinned_maker_stays(world):
    world.script(maker="No.")
    await world.run(model=SONNET)
    assert models(world) == [SONNET] * 3


async def test_a_refusal_falls_back_once_and_informs_the_next_run(world):
    world.script(
        maker=steps(bash("ls"), refusal("cyber", after=bash("touch partial")), bash("ls"), FIX, "Done.")
    )
    result = await world.run()

    _, refused, resent, listed, _ = world.requests("maker")
    assert result.status == "verified" and "cyber" in notes(result, "refusal")
    assert (resent.model, resent.messages) == ("claude-sonnet-5", refused.messages)
    assert "partial" not in listed.text

    world.model.requests.clear()
    world.script(maker=steps(FIX, "Done."))
    assert "refused this before" in notes(await world.run(), "routing")
    assert set(models(world)) == {"claude-sonnet-5"}


async def test_refusals_from_every_model_end_the_run_with_its_work(world):
    world.script(maker=by_turn(bash("touch half"), refusal("bio")))
    result = await world.run(model=FABLE)

    assert result.status == "refused" and "bio" in result.reason
    assert models(world) == [FABLE, FABLE, "claude-opus-4-8"] and world.show(result, "half") == ""


async def test_zero_retention_keeps_off_the_models_that_need_it(world):
    world.script(maker=steps("No.", "No.", FIX, "Done."))
    await world.run(retention="zero")
    assert set(models(world)) == {SONNET, "claude-opus-4-8"}
    with pytest.raises(LoopwrightError, match="retention"):
        await world.start(retention="zero", model=FABLE)


async def test_faults_are_waited_out_shown_and_use_no_iteration(world):
    times = []

    def timed(reply):
        return lambda _: times.append(time.monotonic()) or reply

    text = say("Half a thou").content
    broken = [Reply(text, cut=True), Reply(text, early=True), Reply(text, stream_error="overloaded_error")]
    limited = Fault(429, retry_after=2)
    world.script(
        maker=steps(timed(limited), timed(Fault(529)), *broken, bash("echo rate limit"), FIX, "Done.")
    )
    run = await world.start()
    await reaches(run, lambda status: status.status == "running" and "Rate limited" in status.reason)
    result = await run.result()

    assert (result.status, result.iterations) == ("verified", 1) and times[1] - times[0] >= 2
    assert result.costs[0].estimated_usd > 0


async def test_an_outage_is_waited_out_until_the_deadline(world):
    world.script(maker=Fault(529))
    assert (await world.run(timeout=6)).status == "timed_out"


@pytest.mark.parametrize(
    "fault",
    [
        Fault(401),
        Fault(402),
        Fault(429, error_code="enforced_spend_limit_reached"),
        Fault(400, message="You have reached your specified workspace limit"),
    ],
)
async def test_account_trouble_parks_the_run_until_it_is_resumed(world, fault):
    world.script(maker=steps(fault, FIX, "Done."))
    run = await world.start()
    assert "resume" in (await reaches(run, "waiting")).reason
    await run.steer("A round trip, in which a retry would have come")
    assert len(world.model.requests) == 1

    await run.resume()
    assert (await run.result()).status == "verified"


async def test_a_bad_request_fails_fast(world):
    world.script(maker=Fault(400, message="messages.0: nonsense"))
    result = await world.run()
    assert (result.status, len(world.model.requests)) == ("error", 1) and "nonsense" in result.reason


async def test_the_goal_and_steering_outlast_two_summaries_that_omit_them(world):
    steered = threading.Event()

    def filling(command):
        return Reply(bash(command).content, stop_reason="tool_use", usage={"input_tokens": 150_000})

    world.script(
        maker=steps(
            lambda _: steered.wait(60) and filling("ls"), "Note one", filling("pwd"), "Note two", FIX, "Done."
        )
    )
    run = await world.start("Make it 42,\n  <exactly> so")
    await until(lambda: world.model.requests)
    await run.steer("Never touch\n  check.sh")
    steered.set()

    assert (await run.result()).status == "verified"
    last = world.requests("maker")[4]
    assert last.turn == 0 and "Note two" in last.text and "Note one" not in last.text
    for words in ("Make it 42,\n  <exactly> so", "Never touch\n  check.sh", "`sh check.sh` passes"):
        assert words in last.text


@pytest.mark.parametrize(
    "overflow", [Fault(400, message="prompt is too long"), say("", "model_context_window_exceeded")]
)
async def test_an_overflow_goes_on_afresh_but_not_for_ever(world, overflow):
    world.script(maker=steps(bash("echo EARLIER"), overflow, FIX, "Done."))
    assert (await world.run()).status == "verified"
    assert world.requests("maker")[2].turn == 0 and "EARLIER" in world.requests("maker")[2].text

    world.script(maker=overflow)
    assert (await world.run()).status == "error"
