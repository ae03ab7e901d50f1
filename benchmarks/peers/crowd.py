"""Many tasks at once, each crowd on a fresh server and a fresh worker.

A crowd is timed from its first start to its last ending, after one short task as a warm-up. Memory is the
worker's own peak, as the kernel recorded it. Against the release, both stacks stay up and take shorter crowds
by turns.
"""

import argparse
import asyncio
import contextlib
import re
import tempfile
import time
from pathlib import Path

import psutil
from tests.support.harness import CHECK, FILES, make_repo

from benchmarks.peers.contenders import OURS, PYDANTIC_AI, Contender, contender
from benchmarks.peers.install import RELEASE
from benchmarks.peers.processes import Model
from benchmarks.peers.results import Results, rotated
from benchmarks.peers.task import Task, pages
from benchmarks.peers.versions import Version, running
from benchmarks.rig import progress, running_world

WARM_UP_TURNS = 3
SAMPLE_SECONDS = 1


async def crowd(model: Model, arguments: argparse.Namespace, results: Results) -> None:
    for repeat in range(arguments.crowd_repeats):
        for name in rotated((OURS, PYDANTIC_AI), repeat):
            with running_world(model, arguments.sandbox, shipped_defaults=True) as world:
                async with contender(name, world, arguments.crowd_turns) as harness:
                    if name != OURS:
                        world.stack.worker.stop()
                    await harness.do([Task(WARM_UP_TURNS)])
                    progress(f"{name}: {arguments.goals} tasks of {arguments.crowd_turns} turns")
                    tasks = [Task(arguments.crowd_turns) for _ in range(arguments.goals)]
                    results.add(name, **await _measure(harness, model, tasks))
    results.compare("throughput_ratio", "turns_a_second", OURS, PYDANTIC_AI)
    results.compare("memory_ratio", "worker_peak_mb", OURS, PYDANTIC_AI)


async def beside_the_release(model: Model, arguments: argparse.Namespace, results: Results) -> None:
    """Shorter goals, by turns, since the machine's speed drifts by more than the two versions differ."""
    turns = arguments.release_turns
    with contextlib.ExitStack() as stack:
        versions = [stack.enter_context(running(name, model, arguments.sandbox)) for name in (OURS, RELEASE)]
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        repo = make_repo(Path(folder, "repo"), FILES | {"pages.txt": pages(turns)})

        async def turns_a_second(version: Version, tasks: list[Task]) -> float:
            options = {"max_turns": turns + 10, "budget": 1000, "daily_budget": 100_000}
            began, address = time.perf_counter(), version.stack["address"]
            await asyncio.to_thread(version.run, tasks, repo, [CHECK], wait_at=address, **options)
            return sum(task.turns for task in tasks) / (time.perf_counter() - began)

        for version in versions:
            await turns_a_second(version, [Task(WARM_UP_TURNS)])
        for repeat in range(arguments.release_repeats):
            for version in rotated(versions, repeat):
                rate = await turns_a_second(version, [Task(turns) for _ in range(arguments.goals)])
                peak = _peak_memory(version.stack["worker_pid"]) / 1e6
                results.add(version.name, version_turns_a_second=rate, version_peak_mb=peak)
    results.compare("throughput_release_ratio", "version_turns_a_second", OURS, RELEASE)
    results.compare("memory_release_ratio", "version_peak_mb", OURS, RELEASE)


async def _measure(harness: Contender, model: Model, tasks: list[Task]) -> dict[str, float]:
    """From the first start to the last ending."""
    worker = psutil.Process(harness.pid)
    watched = {
        "worker": worker,
        "server": max(psutil.Process(harness.world.stack.server.alive().pid).children(True), key=_cpu),
        "stand_in": psutil.Process(model.pid),
        "client": psutil.Process(),
    }
    family = [_family_memory(worker)]

    async def sample() -> None:
        while True:
            await asyncio.sleep(SAMPLE_SECONDS)
            family.append(_family_memory(worker))

    before, sampling = (
        {name: _cpu(process) for name, process in watched.items()},
        asyncio.create_task(sample()),
    )
    began = time.perf_counter()
    try:
        notes = await harness.do(tasks)
    finally:
        sampling.cancel()
    wall = time.perf_counter() - began
    turns = sum(task.turns for task in tasks)
    cpu = {f"{name}_cpu_s": _cpu(process) - before[name] for name, process in watched.items()}
    return {
        "turns_a_second": turns / wall,
        "crowd_wall_s": wall,
        "worker_peak_mb": _peak_memory(harness.pid) / 1e6,
        "with_children_mb": max(family) / 1e6,
        **cpu,
        "repeated_requests": sum(noted["requests"] for noted in notes) - turns - len(tasks),
    }


def _cpu(process: psutil.Process) -> float:
    """With that of the children that it has waited for."""
    return sum(process.cpu_times()[:4])


def _peak_memory(pid: int) -> int:
    """The kernel's own high-water mark, which no spike escapes."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024


def _family_memory(worker: psutil.Process) -> int:
    """Of each child, only the pages that are its own. One that is yet to exec has none."""
    total, program = worker.memory_info().rss, worker.cmdline()
    for process in worker.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if process.cmdline() != program:
                memory = process.memory_info()
                total += memory.rss - memory.shared
    return int(total)
