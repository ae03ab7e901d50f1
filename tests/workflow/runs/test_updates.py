"""Controls as Updates, which answer their caller."""

import asyncio

import pytest
from harness import reaches, until
from temporalio.client import WorkflowUpdateFailedError

from loopwright import Client, LoopwrightError
from loopwright.testing import by_turn


async def refusal(handle, name, *payload):
    with pytest.raises(WorkflowUpdateFailedError) as failure:
        await handle.execute_update(name, args=payload)
    return failure.value.cause.message


async def test_of_an_approval_and_a_rejection_at_once_only_one_succeeds(real_flow):
    started = await real_flow.start(require_approval=True)
    await reaches(started, "waiting")
    run = await Client().get(started.id)
    answers = await asyncio.gather(run.approve(), run.reject(), return_exceptions=True)

    refused = [isinstance(answer, LoopwrightError) for answer in answers]
    assert sorted(refused) == [False, True]
    assert (await started.result()).status == ("rejected" if refused[0] else "verified")


async def test_a_decision_that_is_still_queued_counts_against_the_next(flow):
    run = await flow.start(require_approval=True)
    await reaches(run, "waiting")
    recording, before = flow.hold("record"), len(flow.calls("record"))
    await run.handle.signal("resume")
    await until(lambda: len(flow.calls("record")) > before)
    await run.handle.signal("reject")

    assert "No request is pending" in await asyncio.wait_for(refusal(run.handle, "approve"), 60)
    recording.set()
    assert (await run.result()).status == "rejected"


async def test_an_invalid_update_is_refused_and_leaves_no_trace(flow):
    flow.hold("reply")
    run = await flow.start()
    assert "Did you mean `budget`?" in await refusal(run.handle, "extend", {"budgt": 5})
    assert "steering message" in await refusal(run.handle, "steer", 7)
    assert "No request is pending" in await refusal(run.handle, "approve")

    answer = await run.handle.execute_update("pause")
    assert answer == {"done": "Paused", "status": "paused"}
    assert [each.text for each in (await run.status()).events if each.kind in ("control", "ignored")] == [
        "Paused"
    ]
    await run.resume()
    await until(lambda: flow.calls("reply"))
    maker = flow.client.get_workflow_handle((await flow.histories(run.id))[-1].workflow_id)
    assert "part of a larger run" in await refusal(maker, "pause")
    await run.cancel()


async def test_a_run_that_is_ending_refuses_a_control(flow):
    closing = flow.hold("close_run")
    run = await flow.start()
    await until(lambda: flow.calls("close_run"))
    assert "is ending" in await refusal(run.handle, "extend")
    closing.set()
    await run.result()


async def test_an_update_that_the_run_never_gets_to_is_answered(flow):
    flow.hold("open_run")
    run = await flow.start()
    steering = await run.handle.start_update("steer", "Too late", wait_for_stage=2)
    await run.cancel()
    with pytest.raises(WorkflowUpdateFailedError) as failure:
        await steering.result()
    assert "ended before it could obey" in failure.value.cause.message


async def test_a_misspelt_signal_is_named(flow):
    flow.hold("reply")
    run = await flow.start()
    await run.signal("aprove")
    status = await run.cancel()
    assert any("`aprove`" in each.text and "Did you mean `approve`?" in each.text for each in status.events)


async def test_the_record_says_who_sent_each_control(real_flow):
    async def as_user(name):
        client = await type(real_flow.client).connect(address, identity=name)
        return client.get_workflow_handle(run.id)

    address = real_flow.client.service_client.config.target_host
    real_flow.script(maker=by_turn("Done."))
    real_flow.hold("reply")
    run = await real_flow.start()
    await (await as_user("first@here")).signal("extend", {"budget": 1})
    await reaches(run, lambda status: status.limits.budget == 11)
    await (await as_user("second@here")).signal("extend", {"budget": 1})
    await (await as_user("third@here")).execute_update("extend", {"budget": 1})
    await (await as_user("last@here")).cancel()

    said = [each.text.rpartition(" (")[2] for each in (await run.result()).events if each.kind == "control"]
    assert said == ["by first@here)", "by second@here)", "by third@here)", "by last@here)"]
