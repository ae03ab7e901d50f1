"""The command line, as a user or a script meets it."""

import json
import os
import signal
import subprocess
import sys
import threading

import pytest
from harness import CHECK, FIX, git, run_cold, until
from in_process import run_here

from loopwright import Client
from loopwright.testing import bash, by_turn


def test_a_goal_and_the_commands_that_look_at_it(world):
    world.script(maker=by_turn(FIX, bash("head -c 9 /dev/zero > blob"), "Done \x1b]0;title\x07[bold]now"))
    # A fork has loaded the libraries already, which would hide a missing import.
    done = run_cold(["goal", "Make it [red]42", "--check", CHECK, "--id", "shown"], world.repo, os.environ)

    assert done.returncode == 0
    assert "iteration 1: make" in done.stderr
    for words in ("verified: shown", "[red]42", "loopwright/shown", "Cost", "merge"):
        assert words in done.stdout
    link = f"{world.stack.find().ui}/namespaces/default/workflows/shown"
    assert done.stderr.count(f"Temporal UI: {link}\n") == 1
    assert f"Temporal {link}\n" in run_here(world.repo, "status", "shown").stdout
    status = world.json("status", "shown")
    assert {"id", "status", "reason", "iterations", "branch", "commit", "answer", "cost_usd"} <= set(status)
    assert json.loads(run_cold(["wait", "shown", "--json"], world.repo, os.environ).stdout) == status
    assert run_here(world.repo, "list").stdout.startswith("shown\tverified")
    subprocess.run(
        ["git", "apply"], cwd=world.repo, input=world.cli("diff", "shown").stdout.encode(), check=True
    )
    assert (world.repo / "answer.txt").read_text() == "42\n"
    logs = world.cli("logs", "shown", "--follow").stdout
    assert "$ bash: echo 42" in logs and "[bold]now" in logs and "\x1b" not in logs
    assert "in use" in run_here(world.repo, "goal", "Again", "--id", "shown").stderr


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["goal", " "], "empty"),
        (["goal", "x", "--check", ""], "empty"),
        (["goal", "x", "--budget", "-1"], "greater than 0"),
        (["goal", "x", "--timeout", "soon"], "8h"),
        (["goal", "x", "--chekc", "true"], "--check"),
        (["goal", "x", "--base", "nowhere"], "nowhere"),
        (["goal", "x", "--repo", "/"], "repository"),
        (["status", "unheard-of"], "loopwright list"),
    ],
)
def test_bad_input_is_refused_before_any_spend(world, arguments, named):
    done = run_here(world.repo, *arguments)
    assert done.returncode == 2 and named in done.stderr
    assert world.model.requests == []


def test_no_commits_no_key_and_bad_settings_are_refused(world, tmp_path):
    git(tmp_path, "init", "-q", "empty")
    assert "commit" in run_here(world.repo, "goal", "x", "--repo", tmp_path / "empty").stderr
    keyless = {"ANTHROPIC_API_KEY": "", "LOOPWRIGHT_HOME": str(tmp_path / "new")}
    assert "ANTHROPIC_API_KEY" in world.cli("goal", "x", env=keyless).stderr
    (world.repo / "loopwright.toml").write_text("max_iteration = 3")
    assert "max_iterations" in run_here(world.repo, "goal", "x").stderr
    assert world.model.requests == []


async def test_ctrl_c_detaches_and_the_run_goes_on(world):
    go = threading.Event()
    world.script(maker=by_turn(lambda _: go.wait(60) and FIX, "Done."))
    command = [sys.executable, "-m", "loopwright", "goal", "x", "--check", CHECK, "--id", "detached"]
    with subprocess.Popen(
        command, cwd=world.repo, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        next(line for line in process.stderr if "iteration 1" in line)
        os.killpg(process.pid, signal.SIGINT)
        assert "loopwright wait detached" in process.stderr.read()
    go.set()
    assert world.cli("wait", "detached").returncode == 0


async def test_a_run_terminated_in_temporal_does_not_look_alive(world):
    world.script(maker=bash("sleep 600"))
    run_id = world.json("goal", "x", "--detach")["id"]
    await until(lambda: world.model.requests)
    await (await world.temporal()).get_workflow_handle(run_id).terminate()

    result = await (await Client().get(run_id)).result()
    assert result.status == "error" and "terminated" in result.reason


def test_the_client_and_the_cli_load_nothing_heavy():
    def loaded(imports):
        code = f"import sys, {imports}; print(*sys.modules)"
        return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())

    assert not {"anthropic", "alembic"} & loaded("loopwright.client, loopwright.workflows.goal")
    assert not {"pydantic", "sqlalchemy", "temporalio"} & loaded("loopwright.cli")
