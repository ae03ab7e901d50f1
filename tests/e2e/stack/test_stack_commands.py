import json
import os
import signal
import subprocess
import sys
import time
from unittest import mock

from forking import loopwright
from harness import CHECKOUT, until
from in_process import json_here, run_here
from stored import query

from loopwright.adapters.stack.launcher import Stack
from loopwright.adapters.store.database import Store

COMMAND = [sys.executable, "-c", "from loopwright.cli import main; main()"]
INFRA_RUN = CHECKOUT / "infra" / "run"


def faults(result):
    return {
        check["name"]: check["detail"] for check in json.loads(result.stdout)["checks"] if not check["ok"]
    }


def test_up_starts_a_stack_a_foreground_worker_takes_over_until_ctrl_c_and_down_stops_it(settings):
    stack = Stack(settings)
    reported, background = json_here(".", "up"), stack.find()
    assert reported == background.model_dump()
    with mock.patch.object(Store, "is_outdated", return_value=True):
        assert "loopwright up --restart" in faults(run_here(".", "doctor", "--json"))["stack"]

    worker = subprocess.Popen([*COMMAND, "worker"], stderr=subprocess.PIPE, text=True)
    try:
        while stack.find() != background.model_copy(update={"worker_pid": worker.pid}):
            assert worker.poll() is None, worker.stderr.read()
            time.sleep(0.05)
        second = loopwright("worker")
        assert second.returncode == 2
        assert "already running" in second.stderr
        worker.send_signal(signal.SIGINT)
        assert "Traceback" not in worker.communicate()[1]
        assert worker.returncode == 0
    finally:
        worker.kill()
        worker.wait()
    assert "worker is not serving" in faults(run_here(".", "doctor", "--json"))["stack"]

    assert "Stopped" in run_here(".", "down").stdout and not stack.server.alive()
    assert "Nothing is running" in run_here(".", "down").stdout


def test_doctor_passes_a_ready_machine_and_starts_nothing(settings, sandbox_mode):
    result = loopwright("doctor", ANTHROPIC_API_KEY="dummy-key", LOOPWRIGHT_SANDBOX=sandbox_mode)
    assert result.returncode == 0, result.stdout
    assert "dummy-key" not in result.stdout
    assert Stack(settings).server.last() is None


def test_doctor_gives_a_remedy_for_each_fault(settings, script):
    bwrap = script("bwrap", "exit 1")
    result = loopwright("doctor", "--json", PATH=str(bwrap.parent), LOOPWRIGHT_BWRAP_PATH=str(bwrap))
    found = faults(result)
    assert result.returncode == 1
    assert set(found) == {"git", "sandbox", "door", "key"}
    assert "Install" in found["git"]
    assert 'sandbox = "none"' in found["sandbox"]
    assert "open_server = true" in found["door"]
    assert "ANTHROPIC_API_KEY" in found["key"]


def test_doctor_reports_a_bad_settings_file(settings):
    settings.home.mkdir()
    (settings.home / "config.toml").write_text("budgett = 1")
    assert "budgett" in faults(loopwright("doctor", "--json"))["settings"]
    (settings.home / "config.toml").write_text('repos."~/mistyped".budget = 1')
    assert "~/mistyped" in faults(loopwright("doctor", "--json"))["settings"]


def test_doctor_reports_a_store_from_a_newer_version(settings):
    settings.home.mkdir()
    query(settings.home / "store.db", "CREATE TABLE alembic_version AS SELECT '9000' AS version_num")
    assert "A newer loopwright" in faults(loopwright("doctor", "--json"))["store"]


async def test_a_store_from_a_newer_version_stops_the_worker_and_starts_nothing(settings):
    stack = Stack(settings)
    server = stack.up().server_pid
    os.kill(server, signal.SIGSTOP)  # so that the worker cannot stop cleanly
    try:
        query(settings.home / "store.db", "UPDATE alembic_version SET version_num = '9000'")
        await until(lambda: not stack.worker.alive(), seconds=30)
    finally:
        os.kill(server, signal.SIGKILL)
    assert "A newer loopwright" in str(stack.worker.failure("stopped"))

    stack.down()
    for command in ("up", "worker"):
        refused = loopwright(command)
        assert refused.returncode == 2 and "A newer loopwright" in refused.stderr
        assert not stack.server.alive()


def test_a_damaged_store_is_named(settings):
    settings.home.mkdir(exist_ok=True)
    query(settings.home / "store.db", "CREATE TABLE alembic_version (version_num)")
    refused = loopwright("up")
    assert refused.returncode == 2 and "The store is damaged" in refused.stderr


def test_infra_run_refuses_an_old_python(script):
    environ = os.environ | {"PYTHON": str(script("python3.9", "exit 1"))}
    result = subprocess.run([INFRA_RUN, "--help"], env=environ, capture_output=True, text=True)
    assert result.returncode == 2
    assert "Python 3.11 or later" in result.stderr
