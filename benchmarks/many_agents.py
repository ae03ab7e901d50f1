"""A script runs many agents through one worker kill. Is any lost or repeated, and does each cost the same?

Each agent is a child run of one model call, and the worker gets SIGKILL half-way. CPU time covers the server,
the workers and the restart. It is compared with the mean of three runs of 20 agents.
"""

import argparse
import asyncio
import os
import re
import threading
import time
from collections import Counter
from dataclasses import replace
from statistics import mean

import psutil
from tests.support.harness import World, history_bytes, make_repo, until

from benchmarks.rig import Figure, at_least, main, progress
from loopwright import Client
from loopwright.domain.runs.status import RunStatus
from loopwright.testing import Reply, Request, say

SCRIPT = 'await parallel([agent(f"Say number {n}", tier="grader") for n in range(args["agents"])])'
FEW, FEW_RUNS = 20, 3
GROWTH = 1.5
DOLLARS_AN_AGENT = 0.004  # above what one is billed, and well below what it reserves
BILLED = {"output_tokens": 4000}


class Assistant:
    """Answers at once, except that it holds one wave back until the whole wave is in flight."""

    def __init__(self, wave: int) -> None:
        self.asked: Counter[int] = Counter()
        self.peak = self._in_flight = 0
        self._wave, self._lock, self._full = wave, threading.Lock(), threading.Event()

    def __call__(self, request: Request) -> Reply:
        number = int(re.findall(r"Say number (\d+)", request.text)[0])
        with self._lock:
            warming = not self.asked  # its siblings wait for this one
            self.asked[number] += 1
            self._in_flight += 1
            self.peak = max(self.peak, self._in_flight)
        if self.peak < self._wave and not warming:
            self._full.wait(300)
        if not warming:
            self._full.set()
        with self._lock:
            self._in_flight -= 1
        return replace(say(f"It is {number}"), usage=BILLED)


class Meter:
    """CPU seconds of the server, and of each worker with its subprocesses."""

    def __init__(self, world: World) -> None:
        self._world, self._began = world, time.monotonic()
        self._last = self._read()
        self._first, self.loads = dict(self._last), [os.getloadavg()[0]]

    def sample(self) -> None:
        self._last |= self._read()
        self.loads.append(os.getloadavg()[0])

    def totals(self) -> tuple[float, float]:
        self.sample()
        return sum(self._last.values()) - sum(self._first.values()), time.monotonic() - self._began

    def _read(self) -> dict[int, float]:
        stack = self._world.stack.find()
        return {pid: _cpu(psutil.Process(pid)) for pid in (stack.server_pid, stack.worker_pid)}


def _cpu(process: psutil.Process) -> float:
    try:
        return sum(process.cpu_times()[:4]) + sum(map(_cpu, process.children()))
    except psutil.NoSuchProcess:
        return 0.0


def _finished(status: RunStatus) -> set[int]:
    ended = [child for child in status.children if child.status == "completed"]
    return {int(child.goal.removeprefix("Say number ")) for child in ended}


async def _start(world: World, agents: int, at_once: int, budget: float):
    path = world.home.parent / "many.py"
    path.write_text(SCRIPT)
    limits = {"agents_at_once": at_once, "max_agents": agents, "budget": budget}
    return await Client().run(path, repo=world.repo, args={"agents": agents}, **limits)


async def _few(world: World) -> tuple[float, float]:
    world.script(assistant=Assistant(wave=0))
    meter, run = Meter(world), await _start(world, FEW, FEW, budget=100)
    assert len(_finished(await run.result())) == FEW
    cpu, wall = meter.totals()
    progress(f"{FEW} agents: {cpu / FEW * 1000:.0f} ms of CPU each, {wall:.0f} s in all")
    return cpu / FEW, wall / FEW


async def many_agents(world: World, arguments: argparse.Namespace) -> list[Figure]:
    agents, at_once = arguments.agents, min(arguments.at_once, arguments.agents // 2)
    world.repo = make_repo(world.home.parent / "repo")
    few = [await _few(world) for _ in range(FEW_RUNS + 1)][1:]  # the first pays for the worker's imports
    few_cpu, few_wall = map(mean, zip(*few, strict=True))

    world.script(assistant=(assistant := Assistant(at_once)))
    budget = max(agents, 5 * at_once) * DOLLARS_AN_AGENT
    meter, run = Meter(world), await _start(world, agents, at_once, budget)
    safe: dict[int, int] = {}
    while not (status := await run.status()).ended:
        meter.sample()
        if len(meter.loads) % 10 == 0:
            progress(f"{len(_finished(status))} finished")
        if not safe and len(_finished(status)) >= agents // 2:
            psutil.Process(world.stack.find().worker_pid).kill()
            safe = {number: assistant.asked[number] for number in _finished(await run.status())}
            progress(f"Killed the worker with {len(safe)} finished")
            await until(lambda: not world.stack.worker.alive())
            await asyncio.to_thread(world.stack.up)
        await asyncio.sleep(2)
    cpu, wall = meter.totals()
    progress(f"{status.status}: {status.reason}")

    answers = status.output if isinstance(status.output, list) else []
    right = sum(answer == f"It is {number}" for number, answer in enumerate(answers))
    sizes = [len(history_bytes(each)) for each in await world.histories(run.id) if each.workflow_id == run.id]
    return [
        Figure("Agents", agents),
        Figure("Most calls in flight", assistant.peak, at_least=at_once, at_most=at_once),
        Figure("Finished at the kill", len(safe), at_least=1),
        Figure("Agents lost", agents - right, at_most=0),
        Figure("Finished agents run again", sum(assistant.asked[n] > safe[n] for n in safe), at_most=0),
        Figure("Calls cut off and made again", assistant.asked.total() - len(assistant.asked)),
        Figure("Spent ($)", status.cost_usd, at_most=budget),
        Figure(f"CPU time an agent at {FEW} (ms)", few_cpu * 1000),
        Figure(f"CPU time an agent at {agents} (ms)", cpu / agents * 1000),
        Figure("CPU time an agent, many over few", cpu / agents / few_cpu, at_most=GROWTH),
        Figure(f"Wall time an agent at {FEW} (ms)", few_wall * 1000),
        Figure(f"Wall time an agent at {agents} (ms)", wall / agents * 1000),
        Figure("The script's histories", len(sizes)),
        Figure("The largest (MB)", max(sizes) / 1e6, at_most=2),
        Figure("Load average", mean(meter.loads)),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=at_least(2 * FEW), default=1000)
    parser.add_argument("--at-once", type=at_least(1), default=200)
    main(many_agents, parser)
