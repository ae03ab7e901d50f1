"""Workers with homes of their own, on one server, PostgreSQL and a bare remote. The model is scripted."""

import asyncio
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from datetime import timedelta

import pytest
from harness import CHECK, FIX, FIXER, git, history_bytes, reaches, until
from scrambling import Scrambler
from stored import query
from temporalio import activity, workflow
from temporalio.client import Client as TemporalClient
from temporalio.converter import DataConverter
from temporalio.worker import UnsandboxedWorkflowRunner, Worker
from worker_parts import poll_little

from loopwright import Client, LoopwrightError, LoopwrightPlugin
from loopwright.adapters.stack.cluster import Cluster
from loopwright.settings import load_settings
from loopwright.testing import bash, by_turn, call, verdict

pytestmark = pytest.mark.usefixtures("lean")

MINUTE = timedelta(minutes=1)
SOON_LOST = {"host_timeout": 7}
FACT = {"kind": "fact", "text": "check.sh wants the number 42.", "command": "cat check.sh", "shows": "= 42"}


@pytest.mark.timeout(400)
async def test_a_fan_out_spreads_and_outlives_a_worker_and_its_disk(world, fleet):
    go_on = threading.Event()

    def maker(request):
        write = bash(f"echo 42 > {re.search(r'Write ([a-z.]+)', request.text)[1]}")
        if not request.turn or "is gone" in request.last:
            return write
        look = bash("ls")
        look.stall = go_on
        return look if request.turn == 1 else "Done." if "Noted" in request.last else call("remember", **FACT)

    world.script(maker=maker, confirmer=verdict)
    await fleet.start("a", "b")
    plan = "[{id: x, goal: Write answer.txt}, {id: y, goal: Write other.txt}]"
    run = await Client().fanout(
        "Both", repo=fleet.url, plan_text=plan, checks=[CHECK], learn=True, **SOON_LOST
    )
    await until(lambda: len(world.requests("maker")) == 4)
    assert fleet.busy() == ["a", "b"]

    fleet.lose("a")
    go_on.set()
    status = await run.result()

    assert status.status == "verified", status.reason
    assert [git(fleet.remote, "show", f"{status.branch}:{name}.txt") for name in ("answer", "other")] == [
        "42"
    ] * 2
    assert sum("is gone" in request.last for request in world.requests("maker")) == 1
    assert FACT["text"] in git(fleet.remote, "show", "loopwright/memory:STATE.md")
    assert "+42" in await run.diff() and status.repo == fleet.url and fleet.url in status.next_step
    assert FACT["text"] in world.cli("memory", "show", "--repo", fleet.url).stdout
    assert all(world.cli(*words).returncode == 0 for words in (["digest"], ["report", run.id], ["list"]))


@pytest.mark.timeout(400)
async def test_a_lost_host_overwrites_newer_work_neither_when_it_wakes_nor_by_gc(world, fleet, tmp_path):
    def maker(request):
        if not request.turn:
            return bash("echo stale > answer.txt; touch begun; until [ -e go ]; do sleep 0.1; done")
        return FIX if "is gone" in request.last else "Done."

    world.script(maker=maker)
    await fleet.start("a", "b", prepare=poll_little)
    run = await Client().goal(
        "Make the answer 42", repo=fleet.url, checks=[CHECK], max_iterations=2, **SOON_LOST
    )
    (begun,) = await until(lambda: list(fleet.folder.glob("?/worktrees/*/tree/begun")))
    (frozen,) = fleet.busy()
    fleet.workers[frozen].send_signal(signal.SIGSTOP)
    begun.with_name("go").touch()
    status = await run.result()
    asked, home = len(world.model.requests), fleet.folder / frozen
    subprocess.run(["cp", "-a", home, tmp_path / "as-if-killed"], check=True)

    fleet.workers[frozen].send_signal(signal.SIGCONT)
    fleet.workers[frozen].terminate()
    assert await asyncio.to_thread(fleet.workers[frozen].wait) == 0

    assert status.status == "verified" and any("was silent" in event.text for event in status.events)
    assert git(fleet.remote, "rev-parse", status.branch) == status.commit
    assert (await run.status(), len(world.model.requests)) == (status, asked)

    shutil.rmtree(home)
    (tmp_path / "as-if-killed").rename(home)
    assert fleet.busy() == [frozen]
    swept = world.cli("gc", env={"LOOPWRIGHT_HOME": str(home)})

    assert swept.returncode == 0 and fleet.busy() == []
    assert git(fleet.remote, "rev-parse", status.branch) == status.commit == (await run.status()).commit


async def test_a_run_gets_its_label_and_sigterm_lets_it_end(world, fleet, tmp_path):
    with pytest.raises(LoopwrightError, match="No worker is running"):
        await Client().goal("Go", repo=fleet.url, checks=[CHECK])
    go_on, slow = threading.Event(), bash("echo 42 > answer.txt")
    slow.stall = go_on
    world.script(maker=by_turn(bash("ls"), slow, "Done."))
    fleet.spawn("gpu", "--label", "gpu")
    await fleet.start("plain")
    with pytest.raises(LoopwrightError, match="No running worker has the label 'tpu'"):
        await Client().goal("Go", repo=fleet.url, checks=[CHECK], label="tpu")

    run = await Client().goal("Make the answer 42", repo=fleet.url, checks=[CHECK], label="gpu")
    await until(lambda: len(world.requests("maker")) == 2)
    assert fleet.busy() == ["gpu"]
    fleet.workers["gpu"].terminate()
    await until(lambda: "Draining" in (tmp_path / "gpu/logs/worker.log").read_text())
    go_on.set()

    status = await run.result()
    assert status.status == "verified" and not any("silent" in event.text for event in status.events)
    assert await asyncio.to_thread(fleet.workers["gpu"].wait) == 0


async def test_a_codec_keeps_content_from_the_server(world, fleet, monkeypatch):
    codec = {"LOOPWRIGHT_PAYLOAD_CODEC": "scrambling:Scrambler", "PYTHONPATH": os.pathsep.join(sys.path)}
    monkeypatch.setenv("LOOPWRIGHT_PAYLOAD_CODEC", "scrambling:Scrambler")
    fleet.spawn("a", **codec)
    await fleet.ready()

    run = await Client().goal("Make the answer 42", repo=fleet.url, checks=[CHECK], require_approval=True)
    await reaches(run, "waiting")
    with monkeypatch.context() as patch, pytest.raises(LoopwrightError, match="is encoded"):
        patch.delenv("LOOPWRIGHT_PAYLOAD_CODEC")
        await (await Client().get(run.id)).approve()
    status = await run.result()

    seen = b"".join(map(history_bytes, await world.histories(status.id)))
    assert status.status == "verified" and b"scrambled" in seen
    assert not any(
        word.encode() in seen for word in ("answer 42", "answer-42", "check.sh", "echo", "remote.git")
    )


@workflow.defn
class Release:
    @workflow.run
    async def run(self, repo: str) -> str:
        goal = {"goal": "Make the answer 42", "repo": repo, "checks": [CHECK]}
        run_id = f"{workflow.info().workflow_id}-goal"
        status = await workflow.execute_child_workflow("Goal", goal, id=run_id, static_summary="their words")
        return status["status"]


async def test_the_plugin_adds_goals_to_a_users_own_worker(world, fleet, monkeypatch):
    monkeypatch.setenv("LOOPWRIGHT_PAYLOAD_CODEC", "scrambling:Scrambler")
    world.script(maker=FIXER)
    converter = DataConverter(payload_codec=Scrambler())
    temporal = await TemporalClient.connect(
        world.stack.find().address, data_converter=converter, plugins=[LoopwrightPlugin()]
    )
    plain = UnsandboxedWorkflowRunner()  # this module imports pytest

    async with Worker(temporal, task_queue="earlier"):
        await until(Cluster(load_settings()).find)
        asked = await Client().verify(repo=world.repo, base="HEAD", checks=["true"])
        assert (await asked.result()).status == "verified"
    async with Worker(temporal, task_queue="theirs", workflows=[Release], workflow_runner=plain):
        ending = await temporal.execute_workflow(
            Release.run, str(world.repo), id="release", task_queue="theirs"
        )

    assert ending == (await reaches(await Client().get("release-goal"), "verified")).status
    assert "their words" in await summaries(temporal, "release")
    assert "open run" in await summaries(temporal, "release-goal")


async def test_the_plugin_keeps_commands_from_its_clients_cluster(world, tmp_path):
    address = world.stack.find().address
    temporal = await TemporalClient.connect(address, plugins=[LoopwrightPlugin(tmp_path / "theirs")])
    check = f"bash -c 'cat </dev/tcp/{address.replace(':', '/')}'"
    settings = {"forward_ports": [int(address.rpartition(":")[2])], "check_timeout": 20}
    request = {"repo": str(world.repo), "base": "HEAD", "checks": [check], "settings": settings}

    async with Worker(temporal, task_queue="fenced"):
        status = await temporal.execute_workflow("Verify", request, id="fenced", task_queue="fenced")
    assert "loopwright's own server" in status["refused_hosts"][0]["reason"]


@workflow.defn
class Linger:
    @workflow.run
    async def run(self) -> None:
        await workflow.execute_activity("linger", start_to_close_timeout=MINUTE)


@pytest.mark.parametrize("is_leaving", [False, True])
async def test_the_plugins_worker_stops_on_a_newer_store(world, tmp_path, caplog, is_leaving):
    home, queue, began = tmp_path / "theirs", f"outdated-{is_leaving}", asyncio.Event()

    @activity.defn
    async def linger():
        began.set()
        await until(lambda: "A newer loopwright" in caplog.text)

    temporal = await TemporalClient.connect(world.stack.find().address, plugins=[LoopwrightPlugin(home)])
    theirs = {"workflows": [Linger], "activities": [linger], "workflow_runner": UnsandboxedWorkflowRunner()}
    worker = Worker(temporal, task_queue=queue, graceful_shutdown_timeout=MINUTE, **theirs)
    running = asyncio.create_task(worker.run())
    await temporal.start_workflow(Linger.run, id=queue, task_queue=queue, execution_timeout=MINUTE)
    await until(began.is_set)
    leaving = [asyncio.create_task(worker.shutdown())] if is_leaving else []

    query(home / "store.db", "UPDATE alembic_version SET version_num = '9000'")
    with pytest.raises(LoopwrightError, match="A newer loopwright"):
        await asyncio.wait_for(running, 60)
    assert worker.is_shutdown
    await asyncio.gather(*leaving)


async def summaries(temporal, workflow_id):
    events = (await temporal.get_workflow_handle(workflow_id).fetch_history()).events
    return await temporal.data_converter.decode(
        [event.user_metadata.summary for event in events if event.user_metadata.HasField("summary")]
    )


async def test_the_plugin_refuses_a_client_that_it_cannot_work_with(world, monkeypatch):
    address = world.stack.find().address
    with pytest.raises(LoopwrightError, match="was given to a worker"):
        Worker(await TemporalClient.connect(address), task_queue="refused", plugins=[LoopwrightPlugin()])

    monkeypatch.setenv("LOOPWRIGHT_PAYLOAD_CODEC", "scrambling:Scrambler")
    temporal = await TemporalClient.connect(address, plugins=[LoopwrightPlugin()])
    with pytest.raises(LoopwrightError, match="cannot decode what `payload_codec`"):
        await Worker(temporal, task_queue="refused").run()


async def test_the_plugin_refuses_a_home_that_has_a_worker(world):
    temporal = await TemporalClient.connect(world.stack.find().address, plugins=[LoopwrightPlugin()])
    with pytest.raises(LoopwrightError, match="This home has a worker"):
        async with Worker(temporal, task_queue="refused"):
            await asyncio.wait_for(asyncio.Future(), 60)
