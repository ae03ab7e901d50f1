"""A run ends in order when its money, its record or its history runs out."""

import uuid

from fake_activities import OUT_OF_BUDGET
from harness import processes, until

from loopwright.testing import Reply, bash, by_turn
from loopwright.workflows.runtime import calls

STUCK = by_turn(bash("echo half > work"), bash("sleep 600"))


async def stuck_with_half_the_work(flow):
    flow.script(maker=STUCK)
    run = await flow.start()
    await until(lambda: len(flow.calls("use_tool")) == 2)
    return run


async def test_the_budget_ends_a_run_with_its_work(flow):
    flow.script(maker=by_turn(bash("echo half > work"), OUT_OF_BUDGET))
    result = await flow.run()
    assert (result.status, flow.show(result, "work")) == ("out_of_budget", "half")


async def test_work_done_with_the_last_of_the_budget_is_still_verified(real_flow):
    def spend_all(request):
        usage = {"input_tokens": 0, "cache_creation_input_tokens": 0, "output_tokens": request.max_tokens}
        return Reply(bash("echo 42 > answer.txt").content, stop_reason="tool_use", usage=usage)

    real_flow.script(maker=spend_all)
    result = await real_flow.run(budget=0.1)

    assert (result.status, len(real_flow.requests("maker"))) == ("verified", 1)
    assert result.cost_usd <= 0.1


async def test_the_deadline_stops_a_command_and_keeps_the_work(real_flow):
    marker = f"600.{uuid.uuid4().int % 10**9}"
    real_flow.script(maker=bash(f"echo half > work; sleep {marker[:5]}''{marker[5:]}"))
    run = await real_flow.start(timeout=600)
    await until(lambda: processes(marker))
    real_flow.move_the_clock(lambda _: 600)
    await run.handle.signal("resume")  # Any signal has the record written.
    result = await run.result()
    assert (result.status, real_flow.show(result, "work"), processes(marker)) == ("timed_out", "half", [])


async def test_a_record_that_cannot_be_written_ends_the_work_in_order(flow):
    run = await stuck_with_half_the_work(flow)
    flow.fail("record", "The row is broken.")
    await run.handle.signal("resume")

    result = await run.result()
    assert (result.status, flow.show(result, "work")) == ("error", "half")
    assert "The row is broken" in result.reason


async def test_a_run_ends_before_its_history_is_full(flow, monkeypatch):
    run = await stuck_with_half_the_work(flow)
    # Temporal's own limit is 51,200 events, which would take minutes to reach.
    monkeypatch.setattr(calls, "_MOST_EVENTS", 25)
    await run.handle.signal("resume")

    result = await run.result()
    assert (result.status, flow.show(result, "work")) == ("error", "half") and "history" in result.reason
