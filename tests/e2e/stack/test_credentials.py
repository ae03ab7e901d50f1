"""A run uses the key and endpoint of whoever started it. Two stand-ins play two accounts."""

import asyncio
import os
import threading
from dataclasses import replace

import psutil
import pytest
from harness import CHECK, FIX, FIXER, reaches, until
from in_process import with_variables

from loopwright import LoopwrightError
from loopwright.adapters.stack.launcher import Stack
from loopwright.client.home import Home
from loopwright.features.routines.schema.definitions import Trigger
from loopwright.settings import load_settings
from loopwright.testing import StandIn, roles, steps

pytestmark = pytest.mark.usefixtures("lean")
KEYLESS = {"ANTHROPIC_API_KEY": "", "ANTHROPIC_BASE_URL": ""}


@pytest.fixture
def other(world):
    """Afterwards the shared worker gets its own account back."""
    with StandIn(roles(maker=FIXER)) as model:
        model.api_key = "another-dummy-key"
        model.shell = {"ANTHROPIC_API_KEY": model.api_key, "ANTHROPIC_BASE_URL": model.url}
        yield model
    world.stack.up(restart=True)


async def test_an_idle_worker_is_replaced_and_a_busy_one_refuses(world, other):
    client = Home()  # It outlives the change of its variables.
    with with_variables(other.shell):
        run = await client.goal("Make it 42", repo=world.repo, checks=[CHECK], require_approval=True)
        await reaches(run, "waiting")
    worker = world.stack.find().worker_pid

    refusal = f"another API key and endpoint .* the run {run.id}.* `loopwright up --restart`"
    with pytest.raises(LoopwrightError, match=refusal):
        await client.goal("Make it 42", repo=world.repo, checks=[CHECK])
    with pytest.raises(LoopwrightError, match=refusal):
        Stack(load_settings()).take_over()
    refused = world.cli("goal", "Make it 42", "--check", CHECK)
    assert refused.returncode == 2 and "another API key and endpoint" in refused.stderr
    assert "will be refused" in world.cli("up").stderr
    with (
        with_variables({"ANTHROPIC_API_KEY": ""}),
        pytest.raises(LoopwrightError, match=r"endpoint .* no key for it"),
    ):
        await world.start()
    with with_variables(KEYLESS), Stack(load_settings()).admit():
        pass

    await run.approve()
    assert (await run.result()).status == "verified"
    assert world.stack.find().worker_pid == worker
    assert other.requests and not world.model.requests


async def test_runs_keep_their_endpoint_when_another_shell_revives_their_worker(world, other):
    stall = threading.Event()
    world.script(maker=steps(replace(FIX, stall=stall), FIX, "Done."))
    run = await world.start()
    await until(lambda: world.requests("maker"))
    psutil.Process(world.stack.find().worker_pid).kill()
    await until(lambda: not world.stack.worker.alive())
    stall.set()

    with with_variables(other.shell | {"LOOPWRIGHT_API_KEY_COMMAND": f"echo {other.api_key}"}):
        with pytest.raises(LoopwrightError, match=f"the run {run.id}"):
            Stack(load_settings()).up()
        (world.home / "config.toml").write_text(f'api_key_command = "echo {other.api_key}"')
        try:
            await run.steer("A signal is not refused.")
        finally:
            (world.home / "config.toml").unlink()
        assert "the worker has none" in (await reaches(run, "waiting")).reason
        with pytest.raises(LoopwrightError, match=f"the run {run.id}"):
            await world.start()
        assert not other.requests

        await asyncio.to_thread(Stack(load_settings()).up, restart=True)
        await run.resume()
        await until(lambda: other.requests)
        await run.cancel()


def test_a_run_that_is_starting_keeps_the_worker_for_any_source_of_its_key(world):
    def caller(**variables):
        with with_variables(variables):
            return Stack(load_settings(), dict(os.environ))

    worker = world.stack.find().worker_pid
    with world.stack.admit():
        for stranger in (
            caller(ANTHROPIC_API_KEY="b"),
            caller(ANTHROPIC_API_KEY="", LOOPWRIGHT_API_KEY_COMMAND="echo b"),
        ):
            with pytest.raises(LoopwrightError, match=r"another API key .* a run that is starting"):
                stranger.admit()
        with caller(ANTHROPIC_API_KEY="", LOOPWRIGHT_API_KEY_COMMAND=f"echo {world.model.api_key}").admit():
            assert world.stack.find().worker_pid == worker
    assert caller(ANTHROPIC_API_KEY="b").review()[1] is None


async def test_a_routine_keeps_the_endpoint_that_it_was_applied_with(world):
    routines, values = Home().routines(), {"run": {"goal": "Make it 42", "checks": [CHECK]}}
    await routines.add("bound", values, repo=world.repo)
    try:
        with with_variables({"ANTHROPIC_BASE_URL": f"{world.model.url}/elsewhere"}):
            by_hand, adding = Trigger(source="manual"), routines.add("second", values, repo=world.repo)
            for start in (world.start(), routines.fire("bound", by_hand), adding):
                with pytest.raises(LoopwrightError, match=r"another endpoint .* the routine bound"):
                    await start
            assert not list(world.repo.rglob("second.toml"))
            await routines.pause("bound")
            assert Stack(load_settings()).review()[1] is None
    finally:
        await routines.remove("bound")
