"""What is sent to the model after each way that a reply can stop, and what that costs."""

import asyncio
import itertools
import threading
import time

import pytest
from harness import FIX, git, until

from loopwright.testing import Fault, Reply, bash, by_turn, refusal, say, steps


def costing(reply, **usage):
    reply.usage = {"input_tokens": 0, "cache_creation_input_tokens": 0, "output_tokens": 0} | usage
    return reply


@pytest.mark.parametrize("reason", ["schema_enforcement_failed", "something_new", "end_turn"])
async def test_an_unusable_reply_is_discarded_and_its_calls_never_run(activities, reason):
    activities.script(maker=steps(Reply(bash("touch ran").content, stop_reason=reason), FIX, "Done."))
    run = await activities.open()
    await run.converse()

    first, retry, _ = activities.requests("maker")
    assert git(activities.repo, "diff", "--name-only", "main", (await run.save()).branch) == "answer.txt"
    assert (retry.messages, retry.max_tokens) == (first.messages, first.max_tokens)


async def test_a_refusal_falls_back_once_and_informs_the_next_run(activities):
    activities.script(
        maker=steps(bash("ls"), refusal("cyber", after=bash("touch partial")), bash("ls"), FIX, "Done.")
    )
    run = await activities.open()
    assert (await run.converse()).stop == "done"

    _, refused, resent, listed, _ = activities.requests("maker")
    assert any(event.kind == "refusal" and "cyber" in event.text for event in (await run.status()).events)
    assert (resent.model, resent.messages) == ("claude-sonnet-5", refused.messages)
    assert "partial" not in listed.text

    activities.model.requests.clear()
    activities.script(maker="Done.")
    again = await activities.open()
    await again.converse()
    assert any(kind == "routing" and "refused this before" in text for kind, text in again.opened.notes)
    assert [request.model for request in activities.requests("maker")] == ["claude-sonnet-5"]


async def test_faults_are_waited_out_shown_and_estimated(activities):
    times = []

    def timed(reply):
        return lambda _: times.append(time.monotonic()) or reply

    text = say("Half a thou").content
    broken = [Reply(text, cut=True), Reply(text, early=True), Reply(text, stream_error="overloaded_error")]
    limited = Fault(429, retry_after=2)
    activities.script(
        maker=steps(timed(limited), timed(Fault(529)), *broken, bash("echo rate limit"), "Done.")
    )
    run = await activities.open()
    task = run.agent()

    assert task.after_reply(await run.turn(task)) is None
    status = await run.status()
    assert status.status == "running" and "Rate limited" in status.reason
    assert (await run.converse(task)).stop == "done" and times[1] - times[0] >= 2
    assert (await run.status()).costs[0].estimated_usd > 0


@pytest.mark.parametrize(
    "fault",
    [
        Fault(401),
        Fault(402),
        Fault(429, error_code="enforced_spend_limit_reached"),
        Fault(400, message="You have reached your specified workspace limit"),
    ],
)
async def test_account_trouble_holds_the_agent(activities, fault):
    activities.script(maker=fault)
    run = await activities.open()
    reply = await run.turn(run.agent())

    assert (reply.kind, reply.hold.kind) == ("held", "account") and "resume" in reply.hold.reason
    assert len(activities.model.requests) == 1


async def test_a_bad_request_fails_fast(activities):
    activities.script(maker=Fault(400, message="messages.0: nonsense"))
    result = await (await activities.open()).converse()
    assert (result.stop, len(activities.model.requests)) == ("error", 1) and "nonsense" in result.reason


async def test_the_goal_and_steering_outlast_two_summaries_that_omit_them(activities):
    def filling(command):
        return Reply(bash(command).content, stop_reason="tool_use", usage={"input_tokens": 150_000})

    activities.script(maker=steps(filling("ls"), "Note one", filling("pwd"), "Note two", FIX, "Done."))
    run = await activities.open("Make it 42,\n  <exactly> so")
    run.state.supervision.obey("steer", "Never touch\n  check.sh")
    await run.record()

    assert (await run.converse()).stop == "done"
    last = activities.requests("maker")[4]
    assert last.turn == 0 and "Note two" in last.text and "Note one" not in last.text
    for words in ("Make it 42,\n  <exactly> so", "Never touch\n  check.sh", "`sh check.sh` passes"):
        assert words in last.text


@pytest.mark.parametrize(
    "overflow", [Fault(400, message="prompt is too long"), say("", "model_context_window_exceeded")]
)
async def test_an_overflow_goes_on_afresh_but_not_for_ever(activities, overflow):
    activities.script(maker=steps(bash("echo EARLIER"), overflow, FIX, "Done."))
    run = await activities.open()
    assert (await run.converse()).stop == "done"
    afresh = activities.requests("maker")[2]
    assert afresh.turn == 0 and "EARLIER" in afresh.text

    activities.script(maker=overflow)
    assert (await run.converse()).stop == "error"


async def test_cache_reads_are_priced_and_the_budget_stops_the_maker(activities):
    count = itertools.count()
    activities.script(
        maker=lambda _: costing(bash(f"echo {next(count)} > n"), cache_read_input_tokens=100_000)
    )
    run = await activities.open(budget=0.45)
    assert (await run.converse()).stop == "out_of_budget"

    calls, cost = activities.requests("maker"), (await run.status()).cost_usd
    assert cost == pytest.approx(0.01 * len(calls)) and 0.05 <= cost <= 0.45
    assert calls[-1].max_tokens < calls[0].max_tokens
    assert activities.show(await run.save(), "n") == str(len(calls) - 1)


async def test_the_daily_cap_holds_a_call_until_it_is_raised(activities):
    run = await activities.open(daily_budget=0.0001)
    task = run.agent()
    hold = (await run.turn(task)).hold
    assert hold.kind == "daily_cap" and "daily cap" in hold.reason and activities.model.requests == []

    run.state.supervision.obey("extend", {"daily_budget": 10_000})
    await run.record()
    assert (await run.turn(task)).kind == "tools"


async def test_a_call_in_flight_holds_its_money_against_other_runs(activities):
    answered = threading.Event()
    activities.script(maker=by_turn(lambda _: answered.wait(60) and FIX, "Done."))
    first, second = [await activities.open(daily_budget=0.5) for _ in range(2)]
    asking, task = asyncio.create_task(first.converse()), second.agent()
    await until(lambda: activities.model.requests)

    told = await second.turn(task)
    assert (told.kind, len(activities.model.requests)) == ("later", 1) and told.seconds
    answered.set()
    assert [(await asking).stop, (await second.converse(task)).stop] == ["done"] * 2
