"""Routines on a real stack, with a scripted model and a local bare repository as the remote."""

import asyncio
import threading
from datetime import UTC, datetime, timedelta

import pytest
from harness import CHECK, FIX, commit, git, history_bytes, until
from nightly import GOAL, QUICK, Nightly, clone
from temporalio.client import ScheduleBackfill, ScheduleOverlapPolicy

from loopwright import Client, LoopwrightError
from loopwright.features.routines.io.schedules import Schedules
from loopwright.features.routines.schema.definitions import Trigger
from loopwright.testing import by_turn


@pytest.fixture
async def routine(world):
    routine = Nightly(world)
    yield routine
    if routine.name in [each.name for each in await routine.api.applied()]:
        await routine.api.remove(routine.name)


async def test_a_real_schedule_fires_a_run_to_its_end(world, routine, webhook, tmp_path):
    theirs = clone(world, tmp_path)
    tip = commit(theirs, {"news": "From a colleague\n"})
    git(theirs, "push", "-q")
    refs = git(world.repo, "for-each-ref", "refs/heads/main", "refs/remotes")
    overlapped = threading.Event()
    world.script(maker=by_turn(lambda _: overlapped.wait(60) and FIX, "Done."))
    added = world.json("routine", "add", routine.name, "--cron", "every 2s", "--goal", "42", "--check", CHECK)
    assert len(added["next"]) == 5

    await until(lambda: "is still running" in world.cli("routine", "history", routine.name).stdout)
    await routine.api.pause(routine.name)
    overlapped.set()
    digest = await until(lambda: [m for m in webhook.received if m["title"] == f"Routine {routine.name}"])
    firing, status = (await routine.history())[-1]
    assert (firing.trigger.source, status.status, status.base) == ("schedule", "verified", tip)
    assert world.show(status, "answer.txt") == "42" and status.id in digest[0]["message"]
    assert git(world.repo, "for-each-ref", "refs/heads/main", "refs/remotes") == refs
    assert (await (await routine.schedule()).describe()).schedule.state.paused


@pytest.mark.parametrize("cron", ["weekdays at 7am", "15 9 1,15 * 0"])
async def test_the_next_firings_are_temporals(routine, cron):
    shown = await routine.add(GOAL, schedule=cron, timezone="Australia/Sydney")
    assert shown.next == (await (await routine.schedule()).describe()).info.next_action_times[:5]


async def test_missed_firings_and_a_clock_change_make_one_run(routine):
    shown = await routine.add(QUICK, schedule="30 1 * * *", timezone="America/New_York", overlap=True)
    start = datetime(2024, 11, 2, tzinfo=UTC)  # 01:30 came twice on the 3rd
    missed = ScheduleBackfill(start, start + timedelta(days=3), ScheduleOverlapPolicy.ALLOW_ALL)
    await (await routine.schedule()).backfill(missed)

    async def settled():
        history = await routine.history()
        return len(history) >= 3 and all(status.ended for _, status in history) and history

    history = await until(settled)
    assert sorted(firing.state for firing, _ in history) == ["ended", "skipped", "skipped"]
    assert sum("overdue" in status.reason for _, status in history) == 1 and not shown.warnings


async def test_one_key_is_one_run_and_the_rate_is_capped(world, routine):
    await routine.add(QUICK, max_per_hour=1)
    trigger = Trigger(source="api", key="k", text="TRIGGER-TEXT")
    (run_id,) = set(await asyncio.gather(*(routine.api.fire(routine.name, trigger) for _ in range(5))))
    assert (await (await Client(world.home).get(run_id)).status()).id == run_id
    assert (await routine.api.outcome(routine.name, run_id)).status == "completed"
    assert await routine.api.fire(routine.name, trigger) == run_id and len(await routine.history()) == 1
    assert not any(b"TRIGGER-TEXT" in history_bytes(h) for h in await world.histories(f"routine/{run_id}"))

    capped = await routine.fire()
    assert capped.step == "skipped" and "max_per_hour" in capped.reason
    assert await routine.api.firing("another", run_id) is None
    with pytest.raises(LoopwrightError, match="No routine"):
        await routine.api.fire("another", trigger)


async def test_a_routine_that_keeps_failing_pauses_itself(world, routine, webhook, tmp_path):
    await routine.add(GOAL, schedule="0 0 1 6 *", pause_after=2)
    git(world.repo, "remote", "add", "origin", tmp_path / "gone")
    assert [(await routine.fire()).status for _ in range(2)] == ["error", "error"]

    told = await until(lambda: [m for m in webhook.received if f"{routine.name}: paused" in m["title"]])
    assert "routine resume" in told[0]["message"] and "gone" in told[0]["message"]
    assert (await (await routine.schedule()).describe()).schedule.state.paused
    assert "paused" in (await routine.fire()).reason
    assert (await routine.api.resume(routine.name)).next

    others = Schedules((await routine.api._session.temporal.connection())[0], "another-stores-queue")
    with pytest.raises(LoopwrightError, match="another task queue"):
        await others.put((await routine.api.show(routine.name)).applied)
    await others.remove(routine.name)
    assert await (await routine.schedule()).describe()


async def test_a_file_does_nothing_until_applied_and_granted(world, routine):
    path = f".loopwright/routines/{routine.name}.toml"
    commit(world.repo, {path: '[run]\ngoal = "Go"\nnetwork = true\n'})
    refused = world.cli("routine", "apply")
    assert refused.returncode == 2 and "network = true" in refused.stderr
    assert routine.name not in [each.name for each in await routine.api.applied()]
    assert "network = true" in world.cli("routine", "apply", "--grant").stdout

    (world.repo / path).write_text('[run]\ngoal = "Other"\nnetwork = true\n')
    assert (await routine.api.show(routine.name)).applied.routine.run["goal"] == "Go"
    assert (await routine.api.apply(repo=world.repo))[0].applied.routine.run["goal"] == "Other"
    (world.repo / path).write_text('[run]\ngoal = "Other"\nbudgit = 3\n')
    with pytest.raises(LoopwrightError, match="Did you mean `budget`"):
        await routine.api.apply(repo=world.repo)
