"""Whole goals whose maker is a real coding agent, from its registry. Only the model is scripted."""

import asyncio
import json
import os
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from harness import CHECK, FIX, commit, git, history_bytes, reaches, until

from loopwright import Client
from loopwright.testing import bash, steps

pytestmark = pytest.mark.usefixtures("lean", "bwrap")

PROGRAMS = {
    "claude-code": "npm/node_modules/.bin/claude",
    "codex": "npm/node_modules/.bin/codex",
    "opencode": "npm/node_modules/.bin/opencode",
    "mini-swe-agent": "mini/bin/mini",
}
IN_EVERY_SUITE, NEVER_RESUMES = "claude-code", "mini-swe-agent"
APART = [pytest.mark.agents, pytest.mark.timeout(600)]  # Two of them take seconds to start, each time.
GPT, CLAUDE = "gpt-5.5", "claude-sonnet-5-6"
OUTPUT_PRICE = 10

# Each pattern ends in brackets, so that it does not find itself. The second shows that the search works.
SEARCH = """\
everything() {
  env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline
  find "$HOME" . -type f -exec cat {} +; find /tmp -maxdepth 2 -type f -exec cat {} +
}
for pattern in 'stand-in-ke[y]' 'ANTHROPIC_API_KE[Y]='; do
  everything 2>/dev/null | grep -a "$pattern" >/dev/null && echo "$pattern: seen" || echo "$pattern: unseen"
done"""
TESTS = """\
import unittest


class Answer(unittest.TestCase):
    def test_exists(self):
        self.assertTrue(open("answer.txt").read())

    def test_is_right(self):
        self.assertEqual(open("answer.txt").read(), "42\\n")
"""


class RealAgent:
    def __init__(self, name, world):
        self.name, self.world = name, world
        self.model = GPT if name == "codex" else CLAUDE

    async def start(self, *flags, check=CHECK):
        arguments = ("goal", "Make the answer 42", "--check", check, "--maker", self.name)
        started = self.world.cli(*arguments, "--model", self.model, "--detach", "--json", *flags)
        assert started.returncode == 0, started.stdout + started.stderr
        return await Client().get(json.loads(started.stdout)["id"])

    @property
    def requests(self):
        return self.world.requests("maker")


class Hold:
    """A step of a script that keeps its reply back until the test has acted."""

    def __init__(self, reply):
        self.reply, self.request, self.released = reply, None, threading.Event()

    def __call__(self, request):
        self.request = request
        return replace(self.reply, stall=self.released)

    async def reached(self, run):
        await reaches(run, lambda _: self.request)
        return self.request


@pytest.fixture(
    params=[pytest.param(name, marks=[] if name == IN_EVERY_SUITE else APART) for name in PROGRAMS]
)
def agent(request, world, installed_agent, monkeypatch):
    program = installed_agent(PROGRAMS[request.param])
    node = [str(Path(found).parent)] if (found := shutil.which("node")) else []
    monkeypatch.setenv("PATH", os.pathsep.join([str(program.parent), os.environ["PATH"], *node]))
    config = world.home / "config.toml"
    config.write_text(f'[models."{GPT}"]\ninput = 2\noutput = {OUTPUT_PRICE}\napi = "openai"\n')
    yield RealAgent(request.param, world)
    config.unlink()


async def test_it_takes_the_gaps_and_is_verified_despite_a_pause_steering_and_a_killed_worker(agent, world):
    paused = Hold(bash("echo second >> log"))
    killed = Hold(bash("echo lost >> log"))
    closing = "Done.\n\n```commit\nMake the answer right\n```"
    first = bash("echo 43 > answer.txt; echo first >> log # Only the first iteration ran this.")
    world.script(maker=steps(first, "Done.", paused, killed, FIX, bash(SEARCH), closing))
    run = await agent.start()

    retry = await paused.reached(run)
    assert "the answer is 43" in retry.last
    assert retry.turn == (0 if agent.name == NEVER_RESUMES else 2)
    assert "Only the first iteration ran this." in json.dumps(retry.body)

    async def is_held():
        return any(b'"kind":"held"' in history_bytes(each) for each in await world.histories(run.id))

    await run.pause()
    await run.steer("Leave the log as it is")
    paused.released.set()
    await until(is_held)
    assert ((await run.status()).status, len(agent.requests)) == ("paused", 3)
    await run.resume()
    assert "Leave the log as it is" in (await killed.reached(run)).last

    worker = psutil.Process(world.stack.worker.alive().pid)
    children = worker.children(recursive=True)
    assert children
    worker.kill()
    await until(lambda: not world.stack.worker.alive() and not any(map(_lives, children)))
    killed.released.set()
    await asyncio.to_thread(world.stack.up)

    result = await run.result()
    assert (result.status, result.iterations) == ("verified", 2), result.reason
    assert (agent.requests[4].turn > retry.turn) == (agent.name != NEVER_RESUMES)
    assert world.show(result, "log").split() == ["first", "second"]
    assert git(world.repo, "diff", "--name-only", "main", result.branch).split() == ["answer.txt", "log"]
    assert git(world.repo, "log", "--format=%s", f"main..{result.branch}") == "Make the answer right"
    assert "echo second >> log" in world.cli("logs", run.id).stdout

    found = agent.requests[-1].last
    assert "stand-in-ke[y]: unseen" in found and "ANTHROPIC_API_KE[Y]=: seen" in found
    assert not any(world.model.api_key in json.dumps(request.body) for request in agent.requests)


def _lives(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def test_the_budget_stops_it_within_the_limit(agent, world):
    def spendthrift(request):
        """Each call costs $0.30, so the third fits only if its limit is lowered."""
        return replace(bash("echo more >> log"), usage={"output_tokens": min(request.max_tokens, 30_000)})

    world.script(maker=spendthrift)
    result = await (await agent.start("--budget", "0.88")).result()

    assert result.status == "out_of_budget", result.reason
    written = sum(request.usage["output_tokens"] for request in agent.requests)
    (charged,) = (cost for cost in result.costs if cost.role == "maker")
    assert (charged.model, charged.calls, charged.usage.output) == (agent.model, len(agent.requests), written)
    assert 0.6 < written * OUTPUT_PRICE / 1e6 < result.cost_usd <= 0.88
    assert agent.requests[-1].max_tokens < 30_000
    assert world.show(result, "log").split() == ["more"] * len(agent.requests)


async def test_the_guard_catches_it_skipping_a_test(agent, world):
    commit(world.repo, {"test_answer.py": TESTS})
    skip = bash("sed -i 's/^    def test_is_right/    @unittest.skip(\"slow\")\\n&/' test_answer.py")
    world.script(maker=steps(skip, "Done. Every test passes."))
    run = await agent.start(check="python -m unittest")

    asking = await reaches(run, "waiting")
    assert any("test_is_right" in concern.text for concern in asking.guard.concerns), asking.guard
    assert "unittest.skip" in asking.requests[0].diff


@pytest.mark.parametrize(
    "agent", [pytest.param(name, marks=APART) for name in ("opencode", "mini-swe-agent")], indirect=True
)
async def test_it_also_works_with_a_model_of_openais(agent, world):
    agent.model = GPT
    result = await (await agent.start()).result()

    assert result.status == "verified", result.reason
    assert {(request.wire, request.model) for request in agent.requests} == {("chat", GPT)}
    # OpenCode sends the limit under its older name, so the proxy has to send that call again.
    assert all("only max_completion_tokens" in reason for reason in world.model.rejections)
    world.model.rejections.clear()
