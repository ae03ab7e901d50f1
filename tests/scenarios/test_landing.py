"""The morning after, with a scripted model."""

import asyncio
import secrets
from datetime import timedelta

import pytest
from fake_github import FakeSlack
from harness import commit, git
from temporalio import workflow
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from loopwright import Client, LoopwrightError
from loopwright.client.home import Home
from loopwright.testing import bash, by_turn


@workflow.defn
class Sender:
    @workflow.run
    async def run(self, request: dict) -> dict:
        return await workflow.execute_activity(
            "loopwright.send_digest",
            request,
            task_queue="loopwright",
            start_to_close_timeout=timedelta(minutes=1),
        )


async def result(world, command, check):
    world.script(maker=by_turn(bash(command), "Done."))
    status = await world.run(f"Do {command}", checks=[check], flaky_reruns=0)
    assert status.status == "verified", status.reason
    return status


async def unmerged(world):
    return {run.id for run in await Home().unmerged(1000) if run.repo == str(world.repo)}


async def test_results_land_together_on_todays_tip_and_a_squash_is_noticed(world):
    one = await result(world, "echo 1 > one", "test -e one")
    two = await result(world, "echo 2 > two", "test -e two")
    tip = commit(world.repo, {"today": "new"})
    landed = world.json("land", one.id, two.id)

    assert (landed["status"], landed["base"], git(world.repo, "rev-parse", "HEAD")) == ("verified", tip, tip)
    assert [each["met"] for each in landed["criteria"]] == [True] * 4
    assert {"one", "two", "today"} <= set(git(world.repo, "ls-tree", "--name-only", landed["branch"]).split())
    assert {one.id, two.id, landed["id"]} <= {run["id"] for run in world.json("list", "--unmerged")["runs"]}

    git(world.repo, "merge", "--squash", landed["branch"])
    git(world.repo, "commit", "-qm", "Squash")
    assert await unmerged(world) == set()
    with pytest.raises(LoopwrightError, match="merged already"):
        await Client().land([one.id])


async def test_results_that_clash_do_not_land(world):
    one = await result(world, "echo 1 > one", "test -e one && test ! -e two")
    two = await result(world, "echo 2 | tee one > two", "test -e two")
    with pytest.raises(LoopwrightError, match=f"{two.id} conflicts with {one.id} in one"):
        await Client().land([one.id, two.id])

    commit(world.repo, {"two": "2\n"})
    landing = await Client().land([one.id], onto="main")
    assert (await landing.result()).status == "unverified"

    world.script(maker=by_turn(bash("rm two"), "Done."))
    repaired = await (await landing.continue_()).result()
    assert (repaired.status, world.show(repaired, "one")) == ("verified", "1")


async def test_a_discarded_result_goes_and_memory_learns_why(world):
    status = await result(world, "echo 1 > one", "test -e one")
    git(world.repo, "checkout", "-q", status.branch)
    with pytest.raises(LoopwrightError, match="checked out"):
        await (await Client().get(status.id)).discard("Too early")
    git(world.repo, "checkout", "-q", "main")
    assert world.json("discard", status.id, "--reason", "We never add files")["discarded"]

    (lesson,) = (await Home().memory(world.repo).read()).entries
    assert (lesson.section, lesson.ours) == ("lessons", False) and "We never add files" in lesson.text
    assert git(world.repo, "branch", "--list", "loopwright/*") == "" and await unmerged(world) == set()
    with pytest.raises(LoopwrightError, match="was discarded"):
        await Client().land([status.id])


async def test_the_digest_is_sent_once_and_a_failed_delivery_is_shown(world):
    status = await world.run("Tell <!channel>")
    temporal, config = await world.temporal(), world.home / "config.toml"
    await temporal.get_workflow_handle(status.id).result()

    async def send(key):
        request = {"key": f"{status.id}-{key}", "runs": [status.id, "lost"], "title": "Morning"}
        names = {"id": secrets.token_hex(), "task_queue": "digest-sender"}
        async with Worker(
            temporal,
            task_queue="digest-sender",
            workflows=[Sender],
            workflow_runner=UnsandboxedWorkflowRunner(),
        ):
            return await temporal.execute_workflow(Sender.run, request, **names)

    with FakeSlack() as slack:
        config.write_text(f'notify = ["{slack.target}"]')
        try:
            assert await send("a") == await send("a") == {"problems": []}
            (message,) = slack.messages
            slack.failures = 6
            await send("b")
            done = await asyncio.to_thread(world.cli, "digest", "--since", "1h", "--send")
        finally:
            config.unlink()

    assert f"Verified (1)\n- {status.id}" in message["text"] and "never started" in message["text"]
    assert "<!channel>" not in message["text"] and slack.failures == 0
    assert done.returncode == 1 and f"{status.id}: Could not notify" in done.stdout
    assert status.id not in (await Home().digest(0.001)).model_dump_json()
