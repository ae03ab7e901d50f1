import asyncio
import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psutil
import pytest
from forking import loopwright
from harness import is_running
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client, WorkflowFailureError

from loopwright.adapters.stack.identity import WorkerIdentity
from loopwright.adapters.stack.launcher import Stack, WorkerRecord
from loopwright.adapters.stack.server import ServerRecord, start_server
from loopwright.domain.common.errors import LoopwrightError


def kill(*pids):
    for pid in pids:
        os.kill(pid, 9)
    while any(map(is_running, pids)):
        time.sleep(0.005)


def with_key(key):
    return {**os.environ, "ANTHROPIC_API_KEY": key, "ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}


@pytest.mark.cold
async def test_racing_callers_get_one_private_detached_stack(settings):
    assert Stack(settings).find() is None
    assert not settings.home.exists()
    settings.home.mkdir(mode=0o755)
    with ThreadPoolExecutor() as pool:
        info, *others = pool.map(lambda _: Stack(settings, with_key("key-one")).up(), range(4))
    assert others == [Stack(settings).find()] * 3 == [info] * 3
    assert os.access(info.temporal_cli, os.X_OK)

    assert settings.home.stat().st_mode & 0o777 == 0o700
    server = psutil.Process(info.server_pid)
    assert {each.laddr.ip for each in server.net_connections() if each.status == "LISTEN"} == {"127.0.0.1"}
    assert "ANTHROPIC_API_KEY" not in server.environ()
    for pid in (info.server_pid, info.worker_pid):
        assert os.getsid(pid) == pid
        assert psutil.Process(pid).cwd() == str(settings.home.resolve())
    client = await Client.connect(info.address)
    described = await client.workflow_service.describe_namespace(
        DescribeNamespaceRequest(namespace=info.namespace)
    )
    assert described.config.workflow_execution_retention_ttl.ToTimedelta() == timedelta(days=90)

    Stack(settings).down()
    assert Stack(settings).find() is None
    assert not is_running(info.server_pid)
    assert not is_running(info.worker_pid)
    assert not [
        path for path in settings.home.rglob("*") if path.is_file() and b"key-one" in path.read_bytes()
    ]


async def served(info, name):
    """Returns once the worker has served a workflow: it refuses one of an unknown type."""
    client = await Client.connect(info.address)
    with pytest.raises(WorkflowFailureError):
        await client.execute_workflow("Unknown", id=name, task_queue=info.task_queue)
    return client


async def test_only_what_was_killed_comes_back_histories_survive_and_a_taken_port_is_left(settings):
    stack = Stack(settings)
    before = stack.up()
    await served(before, "first")
    for victims in (["worker_pid"], ["server_pid"]):
        family = psutil.Process(before.server_pid).children(recursive=True)
        kill(*(getattr(before, victim) for victim in victims))
        assert stack.find() is None
        after = stack.up()
        assert "server_pid" not in victims or not any(is_running(each.pid) for each in family)
        assert [name for name, value in after if value != getattr(before, name)] == victims
        client = await asyncio.wait_for(served(after, "+".join(victims)), 90)
        before = after
    assert (await client.get_workflow_handle("first").describe()).workflow_type == "Unknown"

    door = psutil.Process(before.server_pid)
    family = [door, *door.children(recursive=True)]
    kill([each for each in family if "start-dev" in each.cmdline()][-1].pid)
    while any(is_running(each.pid) for each in family) or stack.server._is_held():
        time.sleep(0.005)
    with socket.create_server(("127.0.0.1", stack.server.last().ports["port"])):
        after = stack.up()
    assert after.address != before.address
    assert after.ui == before.ui
    assert not is_running(before.worker_pid)


def test_a_stranger_with_a_recorded_pid_is_neither_trusted_nor_killed(settings):
    stack = Stack(settings)
    stack.allow_revival()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        server = ServerRecord(pid=stranger.pid, ports={"port": 9, "ui-port": 9})
        worker = WorkerRecord(
            pid=stranger.pid, address=server.address, identity=WorkerIdentity.of(settings, {})
        )
        for slot, record in ((stack.server, server), (stack.worker, worker)):
            os.close(slot.claim())  # as a reboot leaves it
            slot.write(record)
            slot.mark_ready()
        assert stack.find() is None
        stack.down()
        assert stranger.poll() is None


def test_the_worker_gains_a_key_and_never_loses_it_silently(settings):
    keyless = Stack(settings).up()
    keyed = Stack(settings, with_key("one")).up()
    assert (keyless.has_key, keyed.has_key) == (False, True)
    assert not is_running(keyless.worker_pid)

    said = []
    assert Stack(settings).up(said.append) == keyed
    assert said == []
    assert Stack(settings, with_key("two")).up(said.append).worker_pid != keyed.worker_pid
    assert "another API key" in said[0]

    assert not Stack(settings).up(said.append, restart=True).has_key
    assert any("last worker had an API key" in line for line in said)


def test_without_a_door_the_server_starts_only_by_the_users_choice(settings, script):
    doorless, said = settings.model_copy(update={"bwrap_path": script("bwrap", "exit 1")}), []
    for start in (Stack(doorless).up, Stack(doorless).revive, Stack(doorless).take_over):
        with pytest.raises(LoopwrightError, match=r'(?s)sandbox = "none".*open_server = true'):
            start()
    assert Stack(doorless).server.last() is None

    stack = Stack(doorless.model_copy(update={"open_server": True}))
    info = stack.up(said.append)
    assert all(warning in " ".join(said) for warning in ("has no door", "no sandbox works"))
    assert Stack(doorless.model_copy(update={"sandbox": "none"})).up() == info == stack.find()
    assert len(stack.ports()) > 2
    with pytest.raises(LoopwrightError, match="open_server = true"):
        Stack(doorless).up()


async def test_a_server_of_the_first_release_is_put_behind_a_door(settings, bwrap):
    stack = Stack(settings.model_copy(update={"open_server": True}))
    stack.allow_revival()
    old = start_server(stack.server, settings.temporal_path, bwrap=None)
    (settings.home / "stack/server.json").write_text(json.dumps({"pid": old.pid, "ports": old.ports}))
    await (await Client.connect(old.address)).start_workflow("Unknown", id="kept", task_queue="nobody's")
    assert "has none" in loopwright("doctor").stdout

    info = stack.reach()
    assert stack.server.ready().door and not is_running(old.pid)
    assert (info.address, info.ui) == (old.address, old.ui)
    assert not (await (await Client.connect(info.address)).get_workflow_handle("kept").describe()).close_time


def test_a_server_that_cannot_start_shows_its_log(settings, script):
    broken = script("temporal", "[ $1 = --version ] && echo 'Server 1.31.0' || echo 'the disk is on fire'")
    with pytest.raises(LoopwrightError, match=r"(?s)server stopped while starting.*the disk is on fire"):
        Stack(settings.model_copy(update={"temporal_path": broken})).up()


@pytest.mark.cold
def test_a_worker_that_cannot_start_shows_its_log(settings):
    with pytest.raises(LoopwrightError, match=r"(?s)worker stopped while starting.*PYTHONHASHSEED"):
        Stack(settings, {**os.environ, "PYTHONHASHSEED": "not a number"}).up()


def test_a_home_that_is_a_file_is_an_error(settings):
    settings.home.touch()
    with pytest.raises(LoopwrightError, match="LOOPWRIGHT_HOME"):
        Stack(settings).up()


def test_the_launcher_loads_nothing_heavy():
    code = "import sys, loopwright.adapters.stack.launcher; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"rattler", "anthropic", "temporalio", "sqlalchemy"}.isdisjoint(loaded)
