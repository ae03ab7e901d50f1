"""Outages, and the buttons of Temporal's UI. The model is scripted; everything else is real."""

import asyncio
import json
import threading
from datetime import timedelta

import pytest
from git_server import GitServer
from harness import CHECK, FIX, FIXER, git, processes, reaches, until
from temporalio import client

from loopwright import Client, LoopwrightError
from loopwright.activities.runtime.recovery import _KNOWN_OPEN_FOR
from loopwright.testing import bash, by_turn, say, steps

pytestmark = pytest.mark.usefixtures("lean")

HALF = bash("echo half > work")


@pytest.fixture
def remote(world, tmp_path):
    with GitServer(world.repo, tmp_path) as server:
        yield server


def endless(request):
    """A maker that does half of the work, and then never stops asking."""
    return HALF if request.turn == 0 else bash(f"sleep 0.1; echo {request.turn}")


async def test_a_run_whose_remote_stops_says_so_ends_and_gets_its_branch_later(world, remote):
    stopped = threading.Event()
    world.script(maker=by_turn(HALF, lambda _: stopped.wait(60) and say("Done.")))
    cancelled, patient = [await world.start(repo=remote.url) for _ in range(2)]
    await until(lambda: len(world.requests("maker")) == 4)
    remote.stop()
    stopped.set()

    for run in (cancelled, patient):
        assert (await reaches(run, lambda status: remote.url in status.reason)).status == "running"
    ended = await cancelled.cancel()
    assert (ended.status, ended.branch) == ("cancelled", None)
    assert remote.url in ended.reason and remote.url in ended.unsaved
    assert "+half" in await cancelled.diff()

    remote.start()
    await reaches(patient, lambda status: status.branch)
    await patient.cancel()

    async def saved():
        return not (status := await cancelled.status()).unsaved and status

    assert git(remote.bare, "show", f"{(await until(saved)).branch}:work") == "half"
    await until(lambda: not world.worktrees())
    lines = (world.home / "logs/worker.log").read_text().splitlines()
    about_it = [json.loads(line) for line in lines if remote.url in line]
    assert 0 < len(about_it) <= 2 and not any("exception" in line for line in about_it)


async def test_after_a_terminate_the_work_is_on_the_branch_and_continue_starts_from_it(world, temporal_cli):
    marker = f"sleeper-{abs(hash(world.repo))}"
    world.script(maker=by_turn(HALF, bash(f"exec sh -c 'sleep 600; :' {marker}")))
    run = await world.start()
    await until(lambda: processes(marker))
    world.temporal_cli(temporal_cli, "terminate", "-w", run.id, "--reason", "wrong goal")
    world.script(maker=steps(FIX, "Done."))

    again = world.json("continue", run.id)
    ended = await run.status()
    assert (ended.status, world.show(ended, "work")) == ("error", "half")
    assert "terminated in Temporal (wrong goal)" in ended.reason
    assert (again["status"], git(world.repo, "show", f"{again['branch']}:work")) == ("verified", "half")
    assert world.worktrees() == [] and not processes(marker)


async def test_a_terminated_fan_out_keeps_what_it_had_merged(world):
    world.script(maker=lambda request: FIXER(request) if "Mend it" in request.text else endless(request))
    plan = "[{id: a, goal: Mend it}, {id: b, goal: Go on}]"
    run = await Client().fanout("Both", repo=world.repo, checks=[CHECK], plan_text=plan)
    await reaches(run, lambda status: status.branch)
    await (await world.temporal()).get_workflow_handle(run.id).terminate()
    ended = await run.result()
    assert world.show(ended, "answer.txt") == "42" and f"verified 1 goal: {run.id}/piece-a" in ended.reason


async def test_a_goal_that_is_cancelled_among_its_attempts_has_their_work(world):
    world.script(maker=endless)
    run = await world.start(attempts=2)
    await until(lambda: any(request.turn for request in world.requests("maker")))
    assert world.show(await run.cancel(), "work") == "half"


async def test_a_terminate_keeps_the_files_that_no_commit_may_hold(world):
    world.script(
        maker=lambda request: endless(request) if request.turn else bash("seq 99999 > large; touch work")
    )
    run = await world.start(max_commit_size=100_000)
    await until(lambda: len(world.requests("maker")) > 1)
    await (await world.temporal()).get_workflow_handle(run.id).terminate()
    ended = await run.result()
    (kept,) = world.worktrees()
    assert (world.home / "worktrees" / kept / "tree/large").exists() and kept in ended.events[-1].text


@pytest.mark.parametrize("point", ["FirstWorkflowTask", "LastWorkflowTask"])
async def test_after_a_reset_no_agent_makes_another_call(world, temporal_cli, point):
    was_reset = threading.Event()
    world.script(maker=lambda request: (request.turn != 1 or was_reset.wait(60)) and endless(request))
    run = await world.start()
    await until(lambda: len(world.requests("maker")) == 2)
    done = world.temporal_cli(temporal_cli, "reset", "-w", run.id, "--type", point, "--reason", "again")
    assert done.returncode == 0, done.stderr
    await asyncio.sleep(_KNOWN_OPEN_FOR)  # A worker trusts its last look for longer than a turn takes.
    was_reset.set()

    await until(lambda: not world.worktrees())  # Nobody asks, so it is the worker that notices.
    ended = await run.result()
    assert (ended.status, world.show(ended, "work")) == ("cancelled", "half") and "reset" in ended.reason
    assert len(world.requests("maker")) == 2

    async def none_is_listed():
        running = (await world.temporal()).list_workflows("ExecutionStatus = 'Running'")
        return not [each.id async for each in running if each.id.startswith(run.id)]

    await until(none_is_listed)  # Temporal's list lags behind its workflows.


async def test_a_reset_of_an_ended_run_changes_nothing(world, temporal_cli):
    world.script(maker=by_turn(HALF, "Done.", FIX, "Done."))
    ended = await world.run()
    world.model.requests.clear()
    world.temporal_cli(
        temporal_cli, "reset", "-w", ended.id, "--type", "FirstWorkflowTask", "--reason", "again"
    )

    with pytest.raises(client.WorkflowFailureError) as failure:
        await (await world.temporal()).get_workflow_handle(ended.id).result()
    assert "was reset" in failure.value.cause.message and world.model.requests == []
    assert await (await Client().get(ended.id)).status() == ended
    assert git(world.repo, "rev-parse", ended.branch) == ended.commit


async def test_a_schedule_whose_repository_has_moved_pauses_and_leaves_a_record(world):
    temporal, gone = await world.temporal(), str(world.repo.with_name("moved"))
    start = client.ScheduleActionStartWorkflow(
        "Goal", {"goal": "Tidy up", "repo": gone, "checks": [CHECK]}, id="nightly", task_queue="loopwright"
    )
    every_night = client.ScheduleSpec(intervals=[client.ScheduleIntervalSpec(timedelta(days=1))])
    policy = client.SchedulePolicy(pause_on_failure=True)
    schedule = await temporal.create_schedule("nightly", client.Schedule(start, every_night, policy))

    async def is_paused():
        await schedule.trigger()  # A Schedule looks at its last run only when it is next due.
        await asyncio.sleep(0.5)
        return (await schedule.describe()).schedule.state.paused

    try:
        await until(is_paused)
    finally:
        await schedule.delete()
    listed = next(
        run for run in world.json("list")["runs"] if run["id"].startswith("nightly-") and run["ended_at"]
    )
    assert (listed["status"], listed["goal"], listed["repo"]) == ("error", "Tidy up", gone)
    assert gone in listed["reason"] and "nightly-" in world.cli("digest", "--repo", gone).stdout
    assert "never began" in world.cli("continue", listed["id"]).stderr
    assert world.cli("report", listed["id"], "--output", world.repo / "report.html").returncode == 0


async def test_no_command_hangs_on_a_workflow_that_cannot_answer(world):
    temporal, given = await world.temporal(), {"goal": "Tidy up", "repo": str(world.repo)}
    await temporal.start_workflow("goal", given, id="lower-case", task_queue="loopwright")
    await temporal.start_workflow("Goal", args=[given, given], id="two-inputs", task_queue="loopwright")
    elsewhere = await temporal.start_workflow("Goal", given, id="elsewhere", task_queue="loopwrite")

    assert "Did you mean `Goal`?" in (await (await Client().get("lower-case")).result()).reason
    with pytest.raises(LoopwrightError, match="Its workflow failed"):
        await Client().get("two-inputs")
    for command in ("status", "cancel", "wait"):
        assert "task queue 'loopwrite'" in world.cli(command, "elsewhere").stderr
    await elsewhere.terminate()
