"""Pausing, steering, extending and approving."""

from fake_activities import OUT_OF_BUDGET, Instead
from harness import FIX, reaches, until
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from loopwright.domain.runs.control import WaitReason
from loopwright.testing import bash, by_turn, steps, verdict

DAILY_CAP = Instead(kind="held", hold=WaitReason(kind="daily_cap", reason="The daily cap is reached."))


async def test_paused_time_does_not_count_against_the_deadline(flow):
    flow.hold("reply")
    opening = flow.hold("open_run")
    flow.stop_the_clock(lambda _: len(flow.calls("record")) == 1)  # Opening is work too.
    run = await flow.start(timeout=0.5, max_wait=1)
    await run.handle.signal("pause")
    opening.set()
    assert (await run.result()).status == "blocked"


async def test_a_cancel_stops_model_calls_before_it_has_reached_the_agents(flow):
    flow.hold("reply")
    run = await flow.start()
    await until(lambda: flow.calls("reply"))
    await run.cancel()

    assert (await run.result()).status == "cancelled"
    assert any(each.control.paused for each in flow.calls("record") if each.status.status == "running")


async def test_time_with_no_worker_does_not_count_against_the_deadline(flow):
    flow.stop_the_clock()
    answering = flow.hold("reply")
    run = await flow.start(timeout=1)
    await until(lambda: sum(each.worked[1] - each.worked[0] for each in flow.calls("record")) > 1)
    answering.set()
    assert (await run.result()).status == "verified"


async def test_steering_that_comes_during_the_last_verification_is_not_lost(real_flow):
    judging = real_flow.hold("weigh_judgement")
    run = await real_flow.start()
    await until(lambda: real_flow.calls("weigh_judgement"))
    await run.steer("One more thing")
    judging.set()

    result = await run.result()
    assert (result.status, result.iterations) == ("verified", 2)
    assert "One more thing" in real_flow.requests("maker")[-1].last


async def test_extending_adds_to_the_limits_through_continue_as_new(flow):
    flow.script(maker=by_turn("Not yet.", FIX, "Done."))
    answering = flow.hold("reply")
    run = await flow.start(max_iterations=1, budget=2, history_events=20)
    assert (await run.extend(iterations=2, timeout="1h")).limits.max_iterations == 3
    await run.extend()
    answering.set()

    result = await run.result()
    assert (result.status, result.limits.max_iterations, result.limits.budget) == ("verified", 4, 4)
    assert result.limits.timeout == 49 * 3600
    assert [history.workflow_id for history in await flow.histories(run.id)].count(run.id) > 1


async def test_the_daily_cap_makes_a_run_wait_but_not_for_ever(flow):
    flow.script(maker=DAILY_CAP)
    result = await flow.run(max_wait=0.5)
    assert result.status == "blocked" and "daily cap" in result.reason and len(flow.calls("reply")) == 1


async def test_a_malformed_signal_never_wedges_a_run(flow):
    run = await flow.start(require_approval=True)
    await reaches(run, "waiting")
    broken = RawValue(Payload(metadata={"encoding": b"json/plain"}, data=b"{oops"))
    for name in ("steer", "extend", "approve", "reject", "_wait", "_wake", "unheard-of"):
        for payload in ([7], [{"budget": -1}], [[1], 2], [b"\xff"], [broken], [{"budget": 1e308}]):
            await run.handle.signal(name, args=payload)
    for name in ("steer", "_wait", "_wake"):
        await run.handle.signal(name)
    await run.handle.signal("approve", "no-such-request")

    status = await reaches(run, lambda status: "Name one" in status.events[-1].text)
    assert (status.status, status.limits.budget) == ("waiting", 10)
    await run.approve()
    assert (await run.result()).status == "verified"


async def test_money_that_comes_during_the_last_verification_is_used(flow):
    unmet = steps(lambda request: verdict(request, failing={"goal": "More"}), verdict)
    flow.script(maker=steps(FIX, OUT_OF_BUDGET, bash("touch more"), "Done."), verifier=unmet)
    judging = flow.hold("weigh_judgement")
    run = await flow.start(budget=0.1)
    await until(lambda: flow.calls("weigh_judgement"))
    await run.extend(budget=5)
    judging.set()

    assert (await run.result()).status == "verified"
    assert flow.calls("record")[-1].control.budget == 5.1


async def test_approval_never_overrides_a_failing_check(flow):
    flow.script(maker="Done.")
    answering = flow.hold("reply")
    run = await flow.start(require_approval=True, max_iterations=1)
    assert any("No request" in event.text for event in (await run.signal("approve")).events)
    answering.set()
    assert (await run.result()).status == "max_iterations"


async def test_a_request_expires_ungranted(flow):
    result = await flow.run(require_approval=True, approval_timeout=0.2)
    assert result.status == "blocked" and "expired" in result.reason
