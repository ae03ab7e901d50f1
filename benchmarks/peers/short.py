"""A short goal with an instant check, where nearly all of the time is the harness's own.

A goal of three turns is timed from `Client.goal` until `result()` returns, in this checkout and in the
release. pydantic-ai takes the same three turns with no check, commit or verifier, so it shows what a bare
agent loop costs.
"""

import argparse
import asyncio
import contextlib
import time

from tests.support.harness import CHECK, commit

from benchmarks.peers.contenders import OURS, PYDANTIC_AI, contender, new_repo
from benchmarks.peers.install import RELEASE
from benchmarks.peers.processes import Model
from benchmarks.peers.results import Results, rotated
from benchmarks.peers.task import Task
from benchmarks.peers.versions import running
from benchmarks.rig import running_world

TURNS = 3
_WARM_UPS = 2
_SETTLING_SECONDS = 0.5  # What one harness does after its ending must not slow the next.


async def short(model: Model, arguments: argparse.Namespace, results: Results) -> None:
    """Every goal starts from a commit that its harness has not seen, so no kept result of a check helps."""
    async with contextlib.AsyncExitStack() as stack:
        versions = {
            name: stack.enter_context(running(name, model, arguments.sandbox)) for name in (OURS, RELEASE)
        }
        world = stack.enter_context(running_world(model, arguments.sandbox, shipped_defaults=True))
        peer = await stack.enter_async_context(contender(PYDANTIC_AI, world, TURNS))
        repos = {name: new_repo(world, TURNS) for name in versions}

        async def seconds(name: str) -> float:
            task = Task(TURNS)
            await asyncio.sleep(_SETTLING_SECONDS)
            if name in versions:
                commit(repos[name], {"task.txt": task.name})
                [timing] = await asyncio.to_thread(versions[name].run, [task], repos[name], [CHECK])
                return timing.seconds
            began = time.perf_counter()
            await peer.do([task])
            return time.perf_counter() - began

        for repeat in range(-_WARM_UPS, arguments.short_repeats):
            for name in rotated([OURS, RELEASE, PYDANTIC_AI], repeat):
                took = await seconds(name)
                if repeat >= 0:
                    results.add(name, short_goal_s=took)
    results.compare("short_goal_ratio", "short_goal_s", OURS, RELEASE)
    results.compare("short_goal_peer_ratio", "short_goal_s", OURS, PYDANTIC_AI)
