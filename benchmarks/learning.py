"""What learning costs on a mix of twenty goals, and whether each correction reaches the next maker.

The model is scripted, so this measures when the harness buys a distiller, and nothing that a model learns.

The goals run in one repository, under the default settings. Fifteen are smooth, and three of those propose a
fact. One is steered and fails once, one fails twice and gives up, one is edited before its merge, one is
discarded, and one is sent back. Prices are list prices for the stand-in's tokens, with no thinking. A real
distiller reads and tries more, as does a real maker.
"""

import argparse
import asyncio
import re
import threading
from collections.abc import Iterator

from tests.support.harness import CHECK, FIX, World, commit, git, make_repo

from benchmarks import rig
from benchmarks.rig import Figure
from loopwright import Client
from loopwright.client.home import Home
from loopwright.domain.runs.status import RunStatus
from loopwright.features.memory.schema.entries import Memory
from loopwright.testing import Fault, Reply, Request, answer, bash, by_turn, call, roles, verdict

GOALS = 20
TROUBLES = {2: "steering", 6: "hard failure", 9: "edits", 13: "discard", 17: "feedback"}
_REMEMBERS = (0, 4, 11)
_LEARNERS = ("distiller", "confirmer")
_FACT = {"kind": "fact", "text": "check.sh wants 42.", "command": "cat check.sh", "shows": "= 42"}
_WRONG = [bash("echo 43 > answer.txt"), "Done."]


def _distiller(request: Request) -> Reply:
    """Try one command, and then make a rule of each correction, or else propose one lesson."""
    if not request.turn:
        return bash("cat check.sh")
    found = re.findall(r"correction \[(\w+)\].*?(PLANTED-\d+)", request.text, re.S)
    rules = [{"op": "amend", "target": id, "kind": "rule", "text": f"Heed {word}."} for id, word in found]
    return answer({"proposals": rules or [{"kind": "lesson", "text": "Read the check first."}]})


class Mix:
    def __init__(self, world: World, turns: int) -> None:
        self._world, self.repo = world, make_repo(world.home.parent / "repo")
        self._reading = [bash(f"seq {n}000 {n}400") for n in range(1, turns - 1)]
        self.planted: list[str] = []
        self.missed = 0

    async def goal(self, number: int) -> None:
        trouble, word, is_steered = TROUBLES.get(number), f"PLANTED-{number}", threading.Event()
        first = bash("ls")
        first.stall = is_steered
        work = {
            "steering": [first, *_WRONG, FIX, "Done."],
            "hard failure": [*_WRONG, bash("echo 44 > answer.txt"), "Done."],
        }.get(trouble or "", [*[call("remember", **_FACT)] * (number in _REMEMBERS), FIX, "Done."])
        self._script(*self._reading, *work)
        run = await Client().goal(
            f"Goal {number}: make it 42", repo=self.repo, checks=[CHECK], max_iterations=2
        )
        if trouble == "steering":
            await run.steer(f"Always heed {word}.")
        is_steered.set()
        result = await run.result()
        if trouble == "edits":
            git(self.repo, "merge", "-q", "--squash", result.branch)
            commit(self.repo, {"answer.txt": f"42\n# {word}\n"}, "Squash")
            commit(self.repo, {"answer.txt": "41\n"}, "Make work for the next goal")
        elif trouble == "discard":
            await run.discard(f"It does not heed {word}.")
        elif trouble == "feedback":
            self._script(*self._reading, bash("touch notes"), "Done.")
            await (await run.continue_(f"Always heed {word}.")).result()
        self.planted += [word] if trouble not in (None, "hard failure") else []

    def _script(self, *turns: Reply | str) -> None:
        def maker(request: Request) -> Reply | Fault | str:
            if not request.turn:
                self.missed += sum(word not in request.system for word in self.planted)
            return by_turn(*turns)(request)

        self._world.model.script = roles(maker=maker, distiller=_distiller, confirmer=verdict)


def _costs(runs: list[RunStatus]) -> Iterator[tuple[bool, float]]:
    return ((cost.role in _LEARNERS, cost.cost_usd) for run in runs for cost in run.costs)


async def benchmark(world: World, arguments: argparse.Namespace) -> list[Figure]:
    mix = Mix(world, arguments.turns)
    for number in range(GOALS):
        rig.progress(f"Goal {number + 1} of {GOALS}: {TROUBLES.get(number, 'smooth')}")
        await mix.goal(number)
    while len(_rules(await Home().memory(mix.repo).read())) < len(mix.planted):
        await asyncio.sleep(1)  # The worker distills edits and discards by itself, within a minute.
    runs = [await (await Client().get(run.id)).result() for run in await Client().runs(limit=100)]
    runs += [await (await Client().get(run.continues)).result() for run in runs if run.continues]
    learning, bill = sum(usd for learns, usd in _costs(runs) if learns), sum(usd for _, usd in _costs(runs))
    return [
        Figure("The bill, in imaginary dollars", bill),
        Figure("Learning's share of it, %", 100 * learning / bill, at_most=15),
        Figure("Corrections planted", len(mix.planted), at_least=4),
        Figure("Times that a later maker lacked one", mix.missed, at_most=0),
    ]


def _rules(memory: Memory) -> list[str]:
    return [entry.text for entry in memory.entries if entry.source and entry.section == "rules"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=rig.at_least(2), default=8, help="a smooth maker's turns")
    rig.main(benchmark, parser, shipped_defaults=True)
