"""One goal of many turns, compacted every 100. Does a late turn cost what an early one did?

Each turn is a model call and a sandboxed command. The last tenth of the turns is compared with the second,
since the first includes warming up. The worker's CPU time leaves out the server and the commands. Turns do
not get cheaper by design, so a ratio well under 1 shows noise, which could also hide slow growth.
"""

import argparse
import asyncio
import os
import time
from dataclasses import dataclass, replace
from statistics import mean

import psutil
from tests.support.harness import FIX, World, history_bytes, make_repo

from benchmarks.rig import Figure, at_least, main, progress
from loopwright.testing import Reply, Request, bash, say

CONVERSATION = 100
FULL = {"input_tokens": 150_000}
GROWTH = 1.2


@dataclass(frozen=True)
class Sample:
    wall: float
    cpu: float
    memory: int
    load: float


class Maker:
    """Runs one command a turn, and samples the worker as each conversation begins."""

    def __init__(self, turns: int, worker: psutil.Process) -> None:
        self.turns = self.compactions = 0
        self.samples: list[Sample] = []
        self._wanted, self._worker = turns, worker

    def __call__(self, request: Request) -> Reply:
        if "Write the handover note" in request.last:
            self.compactions += 1
            return say(f"{self.turns} turns are done.")
        if self.turns % CONVERSATION == 0:
            self._sample()
        if self.turns == self._wanted:
            return say("Done.")
        self.turns += 1
        reply = FIX if self.turns == self._wanted else bash(f"echo {self.turns} | tee turn.txt")
        return replace(reply, usage=FULL) if self.turns % CONVERSATION == 0 else reply

    def _sample(self) -> None:
        cpu, memory = self._worker.cpu_times(), self._worker.memory_info().rss
        self.samples.append(Sample(time.monotonic(), cpu.user + cpu.system, memory, os.getloadavg()[0]))
        if len(self.samples) > 1:
            measures = _measures(self.samples[-2:])
            progress(f"Turn {self.turns}: " + "; ".join(f"{k} {v:.1f}" for k, v in measures.items()))


def _measures(samples: list[Sample]) -> dict[str, float]:
    turns = (len(samples) - 1) * CONVERSATION
    return {
        "Wall time a turn (ms)": (samples[-1].wall - samples[0].wall) * 1000 / turns,
        "Worker's CPU time a turn (ms)": (samples[-1].cpu - samples[0].cpu) * 1000 / turns,
        "Worker's peak memory (MB)": max(sample.memory for sample in samples) / 1e6,
        "Load average": mean(sample.load for sample in samples),
    }


def _growth(samples: list[Sample]) -> list[Figure]:
    tenth = (len(samples) - 1) // 10
    early, late = _measures(samples[tenth : 2 * tenth + 1]), _measures(samples[-tenth - 1 :])
    return [
        figure
        for name in early
        for figure in (
            Figure(f"{name}, second tenth", early[name]),
            Figure(f"{name}, last tenth", late[name]),
        )
    ] + [
        Figure(f"{name}, last over second", late[name] / early[name], at_most=GROWTH)
        for name in early
        if name != "Load average"
    ]


async def long_run(world: World, arguments: argparse.Namespace) -> list[Figure]:
    turns = arguments.turns // CONVERSATION * CONVERSATION
    maker = Maker(turns, psutil.Process(world.stack.up().worker_pid))
    world.repo = make_repo(world.home.parent / "repo")
    world.script(maker=maker)
    run = await world.start(max_turns=turns + 1, budget=100_000)
    while not (status := await run.status()).ended:
        await asyncio.sleep(5)  # seldom, so that watching adds no load
    progress(f"{status.status}: {status.reason}")

    sizes = [len(history_bytes(history)) for history in await world.histories(run.id)]
    return [
        Figure("Goals verified", int(status.status == "verified"), at_least=1),
        Figure("Turns", maker.turns, at_least=turns),
        Figure("Compactions", maker.compactions, at_least=turns // CONVERSATION),
        Figure("Histories", len(sizes)),
        Figure("Largest history (MB)", max(sizes) / 1e6, at_most=2),
        *(_growth(maker.samples) if maker.turns == turns else []),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=at_least(10 * CONVERSATION), default=10_000)
    main(long_run, parser)
