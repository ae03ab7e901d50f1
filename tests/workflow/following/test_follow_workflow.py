"""The Follow workflow alone, with a fake look."""

from datetime import UTC, datetime

from harness import history_bytes, until

from loopwright.features.following.schema.follower import Following
from loopwright.features.following.schema.workflow import FOLLOW_WORKFLOW, WAKE, FollowInput, LookResult
from loopwright.workflows import following

ENDED = Following(pull_request="", max_rounds=1, budget=1, until=datetime.now(UTC), workflow_id="")


async def start(flow, wait, ends):
    flow.local_activities = False
    flow.fake(
        look_at_pull_request=lambda look: LookResult(
            details="", wait=wait, least_wait=0.01, ended=ENDED if ends(look) else None
        )
    )
    request = FollowInput(key="k")
    return await flow.client.start_workflow(FOLLOW_WORKFLOW, request, id=flow.queue, task_queue=flow.queue)


async def test_its_history_stays_small_however_long_it_looks(flow, monkeypatch):
    monkeypatch.setattr(following, "_LONGEST_HISTORY", 50)
    handle = await start(flow, 0.001, lambda _: len(flow.log) == 12)
    await handle.result()

    histories = await flow.histories(handle.id)
    assert len(histories) == 3
    assert all(len(each.events) < 70 and len(history_bytes(each)) < 12_000 for each in histories)


async def test_a_wake_and_a_cancel_each_end_a_long_wait(flow):
    handle = await start(flow, 600, lambda look: look.cancelled)
    await until(lambda: flow.log)
    await handle.signal(WAKE)
    await until(lambda: len(flow.log) == 2)
    await handle.cancel()
    await handle.result()

    looks = [(look.woken, look.cancelled) for look in flow.calls("look_at_pull_request")]
    assert looks == [(False, False), (True, False), (False, True)]
