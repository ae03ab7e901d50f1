"""Events wait their turn, and the queue moves on whatever happens to those in it."""

import asyncio
import socket
from datetime import timedelta

import pytest
from harness import git, until
from nightly import GOAL, QUICK, Nightly
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.exceptions import ApplicationError
from webhooks import bearer, comment, deliver, in_process, on

from loopwright import Client
from loopwright.adapters.store.database import Store
from loopwright.client.home import Home
from loopwright.domain.common.errors import Unavailable
from loopwright.domain.runs import outages
from loopwright.domain.runs.context import run_key
from loopwright.features.routines.io.schedules import Schedules
from loopwright.features.routines.logic import queue
from loopwright.features.routines.schema.definitions import Trigger
from loopwright.testing import Fault
from loopwright.workflows import routines as workflow


class Queued(Nightly):
    async def send(self, count=1):
        return [await self.api.fire(self.name, Trigger(source="api")) for _ in range(count)]

    async def fates(self):
        return [firing.fate for firing, _ in reversed(await self.api.history(self.name, 100))]

    async def ended(self, run_id):
        """This reads only the store, since asking for a status would itself move the queue on."""

        async def look():
            return not (firing := await self.world.activities.store.firing(run_id)).is_live and firing

        return await until(look)

    def workflow(self, workflow_id):
        return self.world.client.get_workflow_handle(workflow_id)

    async def reset(self, workflow_id, before):
        """Go back to the last workflow task before the first event of this type."""
        events = (await self.workflow(workflow_id).fetch_history()).events
        stop = next(event.event_id for event in events if event.event_type == before)
        done = EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
        task = max(event.event_id for event in events if event.event_type == done and event.event_id <= stop)
        request = ResetWorkflowExecutionRequest(
            namespace="default",
            workflow_execution=WorkflowExecution(workflow_id=workflow_id),
            workflow_task_finish_event_id=task,
            request_id=f"{workflow_id}-{task}",
        )
        await self.world.client.workflow_service.reset_workflow_execution(request)


@pytest.fixture
def routine(real_flow, monkeypatch):
    """No firing looks again by itself, so whatever moves has been woken."""
    real_flow.local_activities = False
    for name in ("_SOONEST_LOOK", "_FIRST_LOOKS_EVERY"):
        monkeypatch.setattr(queue, name, 600)
    return Queued(real_flow)


@pytest.fixture
def looks_often(routine, monkeypatch):
    monkeypatch.setattr(queue, "_FIRST_LOOKS_EVERY", 0.05)


async def test_deliveries_are_told_their_fate_and_each_has_its_turn_in_order(real_flow, routine):
    """Each firing wakes the next, so a longer chain shows no more. A unit test fills the whole queue."""
    await routine.add(QUICK, github=on("issue_comment"), max_per_hour=60, pause_after=60, digest=False)
    real_flow.fail("prepare_launch", "It had its turn.")  # Whole runs would be slow.
    released, real_flow.local_activities = real_flow.hold("prepare_launch"), True
    async with in_process() as http:
        answers = [await deliver(http, comment(), f"d{number}") for number in range(8)]
        again = (await deliver(http, comment(), "d7")).json()
    first, *others = (answer.json() for answer in answers)
    assert {answer.status_code for answer in answers} == {202} and again == others[-1]
    assert not first["queued"] and not any(each["started"] for each in others)
    assert "behind 6 other firings" in again["queued"][0]["reason"]

    ids = [first["started"][0]["id"], *(each["queued"][0]["id"] for each in others)]
    released.set()
    await routine.ended(ids[-1])
    assert list(dict.fromkeys(real_flow.calls("prepare_launch"))) == ids  # A local activity may be repeated.
    digest = await real_flow.json("digest")
    assert digest["firings"] == {routine.name: {"started": 8, "queued": 0, "skipped": 0}}
    assert [item["id"] for item in digest["failed"]] == ids


async def test_a_sender_is_told_of_a_full_queue_and_may_send_the_same_again(real_flow, routine):
    await routine.add(QUICK, github=on("issue_comment"), max_parallel=2, max_queued=1)
    released, token = real_flow.hold("prepare_launch"), bearer(await Home().tokens().issue(routine.name))
    async with in_process() as http:

        def post(key):
            return http.post(f"/routines/{routine.name}/fire", headers=token | {"Idempotency-Key": key})

        taken = [each.json() for each in await asyncio.gather(*map(post, "abc"))]
        assert sorted(each["state"] for each in taken) == ["queued", "started", "started"]
        (queued,) = (each for each in taken if each["state"] == "queued")
        seen = (await http.get(queued["url"], headers=token)).json()
        assert (seen["status"], seen["state"], seen["reason"]) == ("running", "queued", queued["reason"])
        for full in (await post("d"), await deliver(http, comment())):
            assert full.status_code == 429 and "max_queued" in full.json()["detail"]
            assert full.headers["Retry-After"]
        assert routine.name in full.json()["skipped"]
        by_hand = await real_flow.cli("routine", "run", routine.name, "--detach")
        assert by_hand.returncode == 1 and "max_queued" in by_hand.stdout
        shown = await real_flow.json("routine", "show", routine.name)
        assert shown["firings"] == {"started": 2, "queued": 1, "skipped": 3}

        released.set()
        assert (await routine.ended(queued["id"])).ending.status == "completed"
        assert (await routine.ended((await post("d")).json()["id"])).ending.status == "completed"


async def test_commands_answer_for_a_queued_firing(real_flow, routine):
    await routine.add(QUICK)
    released = real_flow.hold("prepare_launch")
    _, second, third, fourth = await routine.send(4)
    await routine.workflow(f"routine/{fourth}").terminate()
    assert "1 started, 2 queued, 1 skipped" in (await real_flow.cli("digest")).stdout
    status = await real_flow.json("status", second)
    assert (status["status"], status["step"]) == ("running", "queued") and "max_parallel" in status["reason"]
    for command in ("pause", "logs", "receipt"):
        refused = await real_flow.cli(command, second)
        assert refused.returncode == 2 and "has started no run" in refused.stderr
    assert (await real_flow.json("cancel", second))["status"] == "cancelled"
    await routine.workflow(f"routine/{second}").result()
    assert (await real_flow.cli("wait", second)).returncode == 1
    listed = (await real_flow.json("routine", "history", routine.name))["firings"]
    assert [row["state"] for row in listed] == ["skipped", "queued", "skipped", "started"]

    handle = await Client().get(third)
    released.set()
    assert (await handle.result()).status == "completed" and (await handle.receipt()).id == third


@pytest.mark.parametrize("button", ["cancel", "terminate"])
async def test_the_queue_moves_past_firings_that_were_stopped_in_temporal(
    real_flow, routine, looks_often, button
):
    await routine.add(QUICK)
    ids = []
    real_flow.hold("prepare_launch", lambda run_id: run_id in ids[:1] or not ids)
    ids += await routine.send(3)
    await until(lambda: real_flow.calls("prepare_launch"))
    for run_id in ids[1::-1]:
        await getattr(routine.workflow(f"routine/{run_id}"), button)()
    assert (await routine.ended(ids[2])).ending.status == "completed"
    assert await routine.fates() == ["started", "skipped", "started"]
    for run_id in ids[:2]:
        assert button in (await (await Client().get(run_id)).status()).reason


@pytest.mark.parametrize(
    ("button", "pressed_on", "ending"),
    [
        ("cancel", "", "cancelled"),
        ("terminate", "", "error"),
        ("terminate", "routine/", "completed"),
        ("EVENT_TYPE_START_CHILD_WORKFLOW_EXECUTION_INITIATED", "routine/", "completed"),
        ("EVENT_TYPE_ACTIVITY_TASK_SCHEDULED", "", None),
    ],
)
async def test_a_run_keeps_its_place_until_it_ends_whatever_is_pressed(
    real_flow, routine, looks_often, button, pressed_on, ending
):
    await routine.add(QUICK)
    released = real_flow.hold("record")
    if button == "cancel":  # Work that ends before a cancel is seen keeps its own ending.
        opened = real_flow.calls
        real_flow.hold(
            "advance_script", lambda step: step.cursor.run == run_key(opened("open_run")[0].execution)
        )
    first, second = await routine.send(2)
    await until(lambda: real_flow.calls("record"))
    if button.startswith("EVENT"):
        await routine.reset(pressed_on + first, getattr(EventType, button))
    else:
        await getattr(routine.workflow(pressed_on + first), button)()
    if ending == "completed":
        looks = len(real_flow.calls("admit_firing"))
        await until(lambda: len(real_flow.calls("admit_firing")) > looks + 4)
        assert await routine.fates() == ["started", "queued"]
    released.set()
    assert (await routine.ended(second)).ending.status == "completed"
    ended = (await routine.ended(first)).ending
    assert ending in (ended.status, None) and (ending != "error" or "terminated in Temporal" in ended.reason)
    assert not ending or [opening.id for opening in real_flow.calls("open_run")] == [first, second]


async def test_a_firing_that_is_reset_after_its_run_buys_no_other(real_flow, routine):
    await routine.add(QUICK)
    (run_id,) = await routine.send()
    await routine.workflow(f"routine/{run_id}").result()
    await routine.reset(f"routine/{run_id}", EventType.EVENT_TYPE_START_CHILD_WORKFLOW_EXECUTION_INITIATED)
    await routine.workflow(f"routine/{run_id}").result()
    assert len(real_flow.calls("open_run")) == 1


async def test_a_queue_outlasts_a_pause_and_a_change_but_not_its_routine(real_flow, routine):
    await routine.add(QUICK, pause_after=1, max_per_hour=2)
    real_flow.fail("prepare_launch", "Broken.", lambda _: len(real_flow.calls("prepare_launch")) == 1)
    released = real_flow.hold("prepare_launch")
    first, second, third, fourth = await routine.send(4)
    released.set()
    assert (await routine.ended(first)).paused_it
    assert "paused" in (await routine.api.firing(routine.name, second)).reason
    await routine.api.resume(routine.name)
    assert (await routine.ended(second)).ending.status == "completed"

    assert "max_per_hour" in (await routine.api.firing(routine.name, third)).reason
    path = real_flow.repo / f".loopwright/routines/{routine.name}.toml"
    path.write_text(path.read_text().replace("max_per_hour = 2", "max_per_hour = 3"))
    await routine.api.apply(repo=real_flow.repo)
    assert (await routine.ended(third)).ending.status == "completed"

    assert (await real_flow.json("routine", "remove", routine.name))["skipped"] == [fourth]
    await routine.workflow(f"routine/{fourth}").result()
    assert await routine.fates() == [*["started"] * 3, "skipped"]


async def test_a_long_wait_keeps_a_short_history(real_flow, routine, looks_often, monkeypatch):
    monkeypatch.setattr(workflow, "_LONGEST_HISTORY", 20)
    await routine.add(QUICK)
    released = real_flow.hold("prepare_launch")
    _, second = await routine.send(2)
    await until(lambda: len(real_flow.calls("admit_firing")) > 8)
    assert (await routine.workflow(f"routine/{second}").describe()).history_length < 40
    released.set()
    assert (await routine.ended(second)).ending.status == "completed"


async def test_an_outage_is_not_acknowledged_and_a_firing_left_half_made_blocks_nothing(routine, monkeypatch):
    async def away(*_):
        raise Unavailable("It is away.")

    await routine.add(QUICK, github=on("issue_comment"))
    async with in_process() as http:
        for owner, method in ((Store, "read"), (Store, "write_under"), (Schedules, "fire")):
            with monkeypatch.context() as patch:
                patch.setattr(owner, method, away)
                assert (await deliver(http, comment(), "first")).status_code == 503
        (second,) = (await deliver(http, comment(), "second")).json()["queued"]
        await routine.ended(second["id"])
        assert (await deliver(http, comment(), "first")).status_code == 202
    assert [status.status for _, status in await routine.history()] == ["completed"] * 2


async def test_a_wake_that_an_outage_swallows_is_sent_again(real_flow, routine, monkeypatch):
    async def away(*_):
        raise Unavailable("It is away.")

    await routine.add(QUICK)
    released = real_flow.hold("settle_firing")
    _, second = await routine.send(2)
    (outcome,) = await until(lambda: real_flow.calls("settle_firing"))
    with (
        monkeypatch.context() as patch,
        pytest.raises(ApplicationError, match="Unavailable"),
    ):  # So it is retried.
        patch.setattr(Schedules, "wake", away)
        await real_flow.activities.call("settle_firing", outcome)
    released.set()
    assert (await routine.ended(second)).ending.status == "completed"


async def test_a_run_that_waits_for_the_account_keeps_its_place(real_flow, routine):
    real_flow.script(maker=Fault(401))
    await routine.add(GOAL)
    assert (await routine.fire()).status == "waiting"
    assert (await routine.api.submit(routine.name, Trigger(source="api"))).fate == "queued"


async def test_a_refused_start_is_the_firings_ending(real_flow, routine):
    await routine.add(QUICK)
    real_flow.fail("open_run", "There is no sandbox.")
    for run_id in await routine.send(2):
        await routine.ended(run_id)
        status = await (await Client().get(run_id)).status()
        assert status.status == "error" and "There is no sandbox." in status.reason


async def test_a_remote_that_is_away_is_named_and_waited_for_until_a_cancel_or_the_limit(
    real_flow, routine, monkeypatch
):
    async def trying(run_id):
        async def look():
            return url in (await routine.api.firing(routine.name, run_id)).reason

        await until(look)

    monkeypatch.setattr(outages, "GRACE", timedelta(0))
    hasty = Queued(real_flow)
    await routine.add(QUICK)
    await hasty.add(GOAL | {"timeout": 1})
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"git://127.0.0.1:{unheard.getsockname()[1]}/repo"
        git(real_flow.repo, "remote", "add", "origin", url)
        (late,), (first, second) = await hasty.send(), await routine.send(2)
        await trying(first)
        assert (await (await Client().get(first)).cancel()).status == "cancelled"
        await trying(second)
        ending = (await hasty.ended(late)).ending
        assert ending.status == "error" and "within 1s" in ending.reason and url in ending.reason
    git(real_flow.repo, "remote", "set-url", "origin", real_flow.repo)
    assert (await routine.ended(second)).ending.status == "completed"
