"""Routines on a real stack, with a scripted model and a local bare repository as the remote."""

import threading

import pytest
from harness import CHECK, FIX, commit, git, until
from nightly import Nightly, clone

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
