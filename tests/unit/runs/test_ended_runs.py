"""What the store and the activities do for a run that its workflow cannot close."""

import asyncio
import random
import socket
from datetime import UTC, datetime, timedelta

import pytest
from activity_harness import NoServer
from git_server import GitServer
from harness import make_repo
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCStatusCode

from loopwright.activities.runtime import effects
from loopwright.adapters.git import remotes
from loopwright.adapters.stack.launcher import Stack
from loopwright.adapters.temporal import connecting
from loopwright.domain.common.errors import LoopwrightError, Unavailable
from loopwright.domain.runs.outages import GRACE, LONGEST_PAUSE, UnsavedWork, pause_before_retry
from loopwright.domain.runs.status import Ending
from loopwright.settings import Settings
from loopwright.testing import refusal, say

GONE = Ending(status="error", reason="It was terminated.")


async def test_an_agent_of_an_ended_run_makes_no_call(activities):
    run = await activities.open()
    await activities.store.force_ending(run.key, GONE)
    assert (await run.converse()).stop == "error" and activities.model.requests == []


async def test_an_agent_waits_a_while_for_temporal_to_say_that_its_run_is_open(activities, monkeypatch):
    monkeypatch.setattr(NoServer, "answer", RPCStatusCode.UNAVAILABLE)
    run = await activities.open()
    task = run.agent()
    assert (await run.turn(task)).kind == "later" and activities.model.requests == []
    task.waits = 10
    assert (await run.turn(task)).kind == "tools"


async def test_a_snapshot_on_its_way_does_not_bring_an_ended_run_back(activities):
    run = await activities.open()
    await activities.store.force_ending(run.key, GONE)
    await run.record()
    assert (await run.status()).reason == GONE.reason


async def test_an_ending_from_the_memo_is_stored_whole(activities):
    run = await activities.open()
    run.state.status.status, run.state.status.reason = "timed_out", "It used its time."
    run.state.supervision.note("control", "Paused")
    await activities.store.force_ending(run.key, GONE, run.state.snapshot())
    status = await run.status()
    assert (status.status, status.events[-1].text) == ("timed_out", "Paused") and status.unsaved


async def test_no_run_goes_on_from_work_that_is_not_on_its_branch_yet(activities):
    run = await activities.open(id="first")
    await activities.store.force_ending(run.key, GONE)
    with pytest.raises(ApplicationError, match="not on its branch yet"):
        await activities.open(continues="first")
    await activities.store.put_result(run.key, UnsavedWork(reason=""))
    assert (await (await activities.open(continues="first")).status()).has_begun


@pytest.mark.parametrize("committed", [False, True])
async def test_a_reply_that_is_paid_for_outlasts_an_outage_of_the_store(activities, monkeypatch, committed):
    """With `committed`, the store took the write and only its answer was lost."""
    run, write, failures = await activities.open(), activities.store.write_in, []

    async def failing_once(key, work, *rest, **more):
        if work.__name__ != "finish" or failures:
            return await write(key, work, *rest, **more)
        failures.append(committed and await write(key, work))
        raise Unavailable("The store cannot be used.")

    monkeypatch.setattr(effects, "_STORE_RETRY_SECONDS", 0)
    monkeypatch.setattr(activities.store, "write_in", failing_once)
    activities.script(maker=refusal(after=say("I had begun.")))
    assert (await run.turn(run.agent())).kind == "refusal"
    status = await run.status()
    assert len(failures) == len(activities.model.requests) == status.costs[0].calls == 1
    assert [event.kind for event in status.events].count("refusal") == 1


async def test_a_remote_that_says_nothing_is_an_outage(tmp_path, monkeypatch):
    with GitServer(make_repo(tmp_path / "repo"), tmp_path) as server:
        remote = remotes.Remote.at(tmp_path / "home", server.url)
        remote.refresh()
        server.freeze()
        monkeypatch.setattr(remotes, "_SILENCE", 0.4)
        tries, usual = [], remote._run
        monkeypatch.setattr(remote, "_run", lambda *arguments: tries.append(1) or usual(*arguments))
        errors = await asyncio.gather(
            *(asyncio.to_thread(remote.refresh) for _ in "abc"), return_exceptions=True
        )
    assert all(isinstance(error, Unavailable) and "sent nothing" in str(error) for error in errors)
    assert len(tries) == 1


async def test_a_temporal_server_that_says_nothing_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(connecting, "_CONNECTS_WITHIN", 0.2)
    settings = Settings(home=tmp_path)
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(LoopwrightError, match="does not answer"),
    ):
        await connecting.connect(settings, Stack(settings), f"127.0.0.1:{silent.getsockname()[1]}")


def test_retries_end_just_after_the_deadline_and_are_few():
    dice = random.Random(1)
    for _ in range(50):
        began = now = datetime(2026, 1, 1, tzinfo=UTC)
        deadline, tries = began + timedelta(seconds=dice.choice([-1, 1]) * 10 ** dice.uniform(0, 5)), 0
        while pause := pause_before_retry(began, now, deadline):
            assert pause <= LONGEST_PAUSE
            now, tries = now + timedelta(seconds=pause), tries + 1
        assert abs(now - max(began, deadline) - GRACE) < timedelta(seconds=0.01) and 0 < tries < 400
