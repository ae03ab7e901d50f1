"""Kills, freezes and upgrades. The model is scripted; everything else is real."""

import asyncio
import threading
from dataclasses import replace

import psutil
import pytest
from filelock import FileLock
from harness import FIX, git, make_repo, processes, until
from in_process import run_here
from temporalio.api.enums.v1 import PendingActivityState

from loopwright.adapters.git.mirror import Mirrors
from loopwright.testing import bash, by_turn, say

pytestmark = pytest.mark.usefixtures("lean")

FIRST = bash("echo first >> log")
SLOW = "echo began >> log; touch waiting; until [ -e go ]; do sleep 0.1; done; echo ended >> log"
HEARTBEAT_TIMEOUT = 5


class Midway:
    """Goals that each finish one command, then stay in a model call, a command or a commit until released."""

    def __init__(self, world):
        self.world, self.runs = world, {}
        self._released, self._may_commit, self._mirror_lock = threading.Event(), threading.Event(), None
        # Unique, so that no other test's command is taken for this one's.
        self.marker = f"slow-{abs(hash(world.repo))}"
        scripts = {
            "call": by_turn(FIRST, replace(FIX, stall=self._released), "Done."),
            "command": by_turn(FIRST, bash(f"exec sh -c '{SLOW}' {self.marker}"), FIX, "Done."),
            "commit": by_turn(FIRST, FIX, replace(say("Done."), stall=self._may_commit)),
        }
        world.script(maker=lambda request: scripts[self._place(request)])

    async def stop_in_a_call_and_a_command(self):
        for place in ("call", "command"):
            self.runs[place] = await self.world.start(f"Stop in a <{place}>")
        await until(lambda: self.turns("call") == [0, 1] and self._waiting())

    async def stop_in_a_commit(self):
        """The commit is made, and then waits for the mirror's lock before anything refers to it."""
        repo = make_repo(self.world.repo.with_name("other"))
        self.runs["commit"] = await self.world.start("Stop in a <commit>", repo=repo)
        mirror = Mirrors(self.world.home).path(str(repo))
        # Making a worktree takes that lock too, so the maker's must be there first.
        await until(lambda: 2 in self.turns("commit"))
        self._mirror_lock = FileLock(mirror.with_suffix(".lock"))
        self._mirror_lock.acquire()
        self._may_commit.set()
        listing = ("--git-dir=.", "cat-file", "--batch-all-objects", "--batch-check")
        await until(lambda: git(mirror, *listing).count("commit") == 2)

    async def release(self):
        self._released.set()
        if self._mirror_lock:
            self._mirror_lock.release()
        for path in self._waiting():
            path.with_name("go").touch()
        return {place: await run.result() for place, run in self.runs.items()}

    def requests(self, place):
        return [request for request in self.world.requests("maker") if self._place(request) == place]

    def turns(self, place):
        return [request.turn for request in self.requests(place)]

    def _waiting(self):
        return list(self.world.home.glob("worktrees/*/tree/waiting"))

    def _place(self, request):
        return request.text.partition("Stop in a <")[2].partition(">")[0]


@pytest.fixture
async def midway(world):
    midway = Midway(world)
    await midway.stop_in_a_call_and_a_command()
    return midway


def _log(result):
    return git(result.repo, "show", f"{result.branch}:log").split()


def _assert_nothing_was_lost_or_repeated(midway, results, worker_stopped):
    for result in results.values():
        assert (result.status, result.iterations) == ("verified", 1), result.reason
        assert git(result.repo, "rev-list", "--count", f"main..{result.branch}") == "1"
        assert result.cost_usd == pytest.approx(sum(cost.cost_usd for cost in result.costs))
    assert midway.world.worktrees() == [] and processes(midway.marker) == []

    assert midway.turns("call") == ([0, 1, 1, 2] if worker_stopped else [0, 1, 2])
    assert _log(results["call"]) == ["first"]
    estimated = {place for place, result in results.items() if any(c.estimated_usd for c in result.costs)}
    assert estimated == ({"call"} if worker_stopped else set())

    assert midway.turns("command") == [0, 1, 2, 3]
    assert _log(results["command"]) == (["first", "began"] if worker_stopped else ["first", "began", "ended"])
    assert ("was interrupted" in midway.requests("command")[2].last) == worker_stopped

    if "commit" in results:
        assert midway.turns("commit") == [0, 1, 2] and _log(results["commit"]) == ["first"]


@pytest.mark.parametrize("victims", [["server"], ["worker", "server"]], ids="+".join)
async def test_runs_go_on_after_a_kill_during_a_call_a_command_or_a_commit(midway, victims):
    if "worker" in victims:  # To the server, a commit is an activity like the other two.
        await midway.stop_in_a_commit()
    stack = midway.world.stack
    slots = [getattr(stack, victim) for victim in victims]
    assert processes(midway.marker)
    for slot in slots:
        psutil.Process(slot.alive().pid).kill()
    await until(lambda: not any(slot.alive() for slot in slots))
    if "worker" in victims:
        await until(lambda: not processes(midway.marker))

    await asyncio.to_thread(stack.up)
    _assert_nothing_was_lost_or_repeated(midway, await midway.release(), worker_stopped="worker" in victims)


async def test_runs_go_on_after_an_upgrade(midway):
    worker = midway.world.stack.worker
    old = worker.alive()
    old.identity.version = "0.0.1"
    worker.write(old)

    assert "older version 0.0.1" in run_here(midway.world.repo, "up").stderr
    assert worker.alive().pid != old.pid
    _assert_nothing_was_lost_or_repeated(midway, await midway.release(), worker_stopped=True)


async def test_silent_work_outlasts_heartbeats_and_a_freeze_and_runs_once(midway):
    temporal, stack = await midway.world.temporal(), midway.world.stack.find()
    makers = [(await midway.world.histories(run.id))[-1].workflow_id for run in midway.runs.values()]

    async def both(holds):
        described = [await temporal.get_workflow_handle(maker).describe() for maker in makers]
        pending = [activity for one in described for activity in one.raw_description.pending_activities]
        return len(pending) == 2 and all(map(holds, pending)) and pending

    beating = await until(
        lambda: both(
            lambda a: a.last_heartbeat_time.seconds - a.last_started_time.seconds > HEARTBEAT_TIMEOUT
        )
    )
    attempts = {activity.activity_type.name: activity.attempt for activity in beating}
    server, worker = psutil.Process(stack.server_pid), psutil.Process(stack.worker_pid)
    try:
        worker.suspend()
        server.suspend()
        await asyncio.sleep(HEARTBEAT_TIMEOUT + 1)
        # The server wakes first, so that it is sure to give both activities up.
        server.resume()
        await until(lambda: both(lambda a: a.attempt > attempts[a.activity_type.name]))
    finally:
        server.resume()
        worker.resume()
    # Their heartbeats show that the new attempts have met the old jobs.
    started = PendingActivityState.PENDING_ACTIVITY_STATE_STARTED
    await until(
        lambda: both(
            lambda a: a.state == started and a.last_heartbeat_time.seconds > a.last_started_time.seconds + 1
        )
    )

    _assert_nothing_was_lost_or_repeated(midway, await midway.release(), worker_stopped=False)
