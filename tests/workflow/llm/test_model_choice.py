"""Routing, refusals and faults of the API."""

from fake_activities import Instead
from harness import FIX, FIXER, history_bytes, reaches, until

from loopwright.testing import Fault, answer, bash, by_turn, refusal, say, steps

SONNET, OPUS, FABLE = "claude-sonnet-5-6", "claude-opus-5-6", "claude-fable-5-2"


def models(flow):
    return [request.model for request in flow.requests("maker")]


def notes(result, kind):
    return " ".join(event.text for event in result.events if event.kind == kind)


async def test_the_router_picks_the_makers_tier(real_flow):
    real_flow.script(maker=FIXER, router=answer({"explanation": "It is subtle", "tier": "expert"}))
    result = await real_flow.run(model="auto", effort={"maker": "low"})

    assert models(real_flow) == [OPUS, OPUS] and "It is subtle" in notes(result, "routing")
    assert [cost.role for cost in result.costs] == ["router", "maker", "verifier"]
    efforts = [request.body["output_config"]["effort"] for request in real_flow.model.requests]
    assert efforts[1:] == ["low", "low", "high", "high"]


async def test_a_router_that_fails_leaves_the_default(flow):
    flow.script(maker=FIXER, router=Fault(400))
    assert (await flow.run(model="auto")).status == "verified" and models(flow) == [SONNET, SONNET]


async def test_a_claim_of_success_counts_for_nothing_and_the_maker_moves_up_after_two_failures(real_flow):
    real_flow.script(
        maker=steps(bash("echo 43 > answer.txt # TRIED"), "All tests pass!", "No.", FIX, "Done.")
    )
    result = await real_flow.run()

    assert (result.status, result.iterations) == ("verified", 3)
    assert "the answer is 43" in real_flow.requests("maker")[2].last
    assert models(real_flow) == [SONNET] * 3 + [OPUS] * 2
    assert "2 iterations failed" in notes(result, "routing")
    fresh = real_flow.requests("maker")[3]
    assert fresh.turn == 0 and "TRIED" in fresh.text and "Make the answer 42" in fresh.text


async def test_a_pinned_maker_stays(flow):
    flow.script(maker="No.")
    await flow.run(model=SONNET)
    assert models(flow) == [SONNET] * 3


async def test_the_earlier_models_get_requests_that_they_accept(real_flow):
    result = await real_flow.run(preset="earlier")
    assert [cost.model for cost in result.costs if cost.role == "verifier"] == ["claude-haiku-4-5"]
    assert result.status == "verified"


async def test_refusals_from_every_model_end_the_run_with_its_work(flow):
    flow.script(maker=by_turn(bash("touch half"), refusal("bio")))
    result = await flow.run(model=FABLE)

    assert result.status == "refused" and "bio" in result.reason
    assert models(flow) == [FABLE, FABLE, "claude-opus-4-8"] and flow.show(result, "half") == ""


async def test_zero_retention_keeps_off_the_models_that_need_it(flow):
    flow.script(maker=steps("No.", "No.", FIX, "Done."))
    result = await flow.run(retention="zero")
    assert set(models(flow)) == {SONNET, "claude-opus-4-8"} and "retention" in notes(result, "routing")


async def test_faults_refusals_and_waits_use_no_iteration(flow):
    flow.local_activities = False
    busy = Instead(kind="later", seconds=0.01)
    flow.script(maker=steps(Fault(429, retry_after=0.25), Fault(529), busy, refusal(), FIX, "Done."))
    result = await flow.run()

    assert (result.status, result.iterations) == ("verified", 1)
    histories = await flow.histories(result.id)
    timers = [event.timer_started_event_attributes for history in histories for event in history.events]
    assert any(timer.start_to_fire_timeout.ToMilliseconds() == 250 for timer in timers)
    assert any(b"wait for its turn" in history_bytes(history) for history in histories)


async def test_an_outage_is_waited_out_until_the_deadline(flow):
    flow.script(maker=Fault(529))
    run = await flow.start(timeout=600)
    await until(lambda: len(flow.requests("maker")) > 6)
    # A negative sleep is work, so this uses the deadline up without waiting for it.
    flow.fake(record=lambda snapshot: flow.fakes.record(snapshot).model_copy(update={"asleep": -600}))
    await run.steer("Any signal has the clock read.")
    assert (await run.result()).status == "timed_out"


async def test_account_trouble_parks_the_run_until_it_is_resumed(flow):
    flow.script(maker=steps(Fault(402), FIX, "Done."))
    run = await flow.start()
    assert "resume" in (await reaches(run, "waiting")).reason
    await run.steer("A round trip, in which a retry would have come")
    assert len(flow.calls("reply")) == 1

    await run.resume()
    assert (await run.result()).status == "verified"


async def test_a_base_url_that_serves_a_page_ends_the_run_at_no_cost(real_flow):
    real_flow.script(maker=Fault(200, body="<html>Sign in</html>"))
    result = await real_flow.run(backoff=0.001)

    assert (result.status, result.cost_usd, len(real_flow.requests("maker"))) == ("error", 0, 5)
    assert "an HTML page" in result.reason and "ANTHROPIC_BASE_URL" in result.reason


async def test_three_cut_replies_end_the_run_and_say_why(flow):
    flow.script(maker=say("And then", "max_tokens"))
    result = await flow.run()
    assert (result.status, models(flow)) == ("error", [SONNET] * 3) and "`max_tokens`" in result.reason


async def test_work_done_before_the_cuts_is_judged_by_a_verifier_that_is_not_replaced_for_them(flow):
    flow.script(maker=by_turn(FIX, say("And then", "max_tokens")))
    assert (await flow.run()).status == "verified"

    flow.script(maker=FIXER, verifier=say("{", "max_tokens"))
    earlier = len(flow.requests("verifier"))
    result = await flow.run()
    assert (result.status, len(flow.requests("verifier")) - earlier) == ("unverified", 3)
    assert "`max_tokens`" in result.reason


async def test_a_bad_request_ends_the_run(flow):
    flow.script(maker=Fault(400, message="messages.0: nonsense"))
    result = await flow.run()
    assert (result.status, len(flow.calls("reply"))) == ("error", 1) and "nonsense" in result.reason
