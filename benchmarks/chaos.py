"""Kill the worker, the server or both at random points. Does every goal end as it does undisturbed?"""

import argparse
import asyncio
import contextlib
import os
import random
import time
from collections import Counter
from itertools import cycle
from statistics import mean, median

import psutil
from tests.support.harness import World, git, make_repo, until

from benchmarks.chaos_script import CHECK, ITERATIONS, PLANS, Model
from benchmarks.rig import Figure, at_least, main, progress
from loopwright.client import RunHandle

VICTIMS = (("worker",), ("server",), ("worker", "server"))
HASTY = 0.3  # the share of kills that do not wait for recovery from the one before
LONGEST_GAP = 1.5
PATIENCE = 120


class Goals:
    """Goals in one repository, taking the plans in turn."""

    def __init__(self, world: World) -> None:
        self.model = world.model.script = Model()
        self.live: list[RunHandle] = []
        self.outcomes: dict[str, tuple[str, int, str | None]] = {}
        self._world, self._plans = world, cycle(PLANS)

    async def fill(self, wanted: int) -> None:
        await self._collect()
        while len(self.live) < wanted:
            name = f"{len(self.outcomes) + len(self.live)}-{next(self._plans)}"
            # Escalating would start a new conversation, in which the script would lose its place.
            options = {"checks": [CHECK], "max_iterations": ITERATIONS, "escalate_after": ITERATIONS}
            self.live.append(await self._world.start(f"Follow {name}.", id=name, **options))

    async def finish(self) -> None:
        deadline = time.monotonic() + PATIENCE
        while self.live and time.monotonic() < deadline:
            await asyncio.sleep(0.5)
            await self._collect()

    async def marks(self) -> dict[RunHandle, tuple[int, str]]:
        """For each unfinished goal, something that changes when it calls the model or takes a step."""
        statuses = {run: await run.status() for run in self.live}
        return {
            run: (self.model.tallies[run.id].requests, status.step)
            for run, status in statuses.items()
            if not status.ended
        }

    async def seconds_to_resume(self) -> float:
        """Until the last of the goals has moved."""
        began, still = time.monotonic(), await self.marks()
        while still and time.monotonic() - began < PATIENCE:
            await asyncio.sleep(0.1)
            still = dict(still.items() & (await self.marks()).items())
        return time.monotonic() - began

    async def _collect(self) -> None:
        for run in list(self.live):
            if (status := await run.status()).ended:
                tree = status.branch and git(self._world.repo, "rev-parse", f"{status.branch}^{{tree}}")
                self.outcomes[run.id] = (status.status, status.iterations, tree)
                self.live.remove(run)
                progress(f"{run.id} ended as {status.status}: {status.reason}")


async def _kill(world: World, victims: tuple[str, ...]) -> list[psutil.Process]:
    """Returns the processes that the victims had started."""
    slots = [getattr(world.stack, victim) for victim in victims]
    processes = [psutil.Process(slot.alive().pid) for slot in slots]
    children = [child for process in processes for child in process.children(recursive=True)]
    for process in processes:
        process.kill()
    await until(lambda: not any(slot.alive() for slot in slots))
    return children


def _survivors(processes: list[psutil.Process]) -> set[psutil.Process]:
    alive = set()
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.add(process)
    return alive


def _working_in(folder: str) -> list[psutil.Process]:
    found = psutil.process_iter(["cwd", "cmdline"])
    return [p for p in found if folder in " ".join([p.info["cwd"] or "", *(p.info["cmdline"] or [])])]


async def chaos(world: World, arguments: argparse.Namespace) -> list[Figure]:
    world.repo = make_repo(world.home.parent / "repo")
    goals, dice = Goals(world), random.Random(arguments.seed)
    await goals.fill(len(PLANS))
    await goals.finish()
    undisturbed = {name.partition("-")[2]: outcome for name, outcome in goals.outcomes.items()}

    kills: Counter[str] = Counter()
    resumes, loads, orphans, hasty = [], [], set(), False
    for number in range(1, arguments.kills + 1):
        if not hasty:
            await goals.fill(arguments.goals)
        await asyncio.sleep(dice.uniform(0, LONGEST_GAP))
        victims, hasty = dice.choice(VICTIMS), dice.random() < HASTY and number < arguments.kills
        children = await _kill(world, victims)
        kills[" and ".join(victims)] += 1
        await asyncio.to_thread(world.stack.up)
        if not hasty:
            resumes.append(await goals.seconds_to_resume())
        orphans |= _survivors(children)
        loads.append(os.getloadavg()[0])
        after = "not waiting" if hasty else f"resumed in {resumes[-1]:.1f} s"
        progress(f"Kill {number}, {' and '.join(victims)}: {after}")
    await goals.finish()
    world.stack.down()
    orphans |= _survivors(_working_in(str(world.home.parent)))

    differing = [name for name, end in goals.outcomes.items() if end != undisturbed[name.partition("-")[2]]]
    off_plan = [plan for plan, (status, *_) in undisturbed.items() if status != plan]
    tallies = goals.model.tallies.values()
    return [
        Figure("Kills", kills.total()),
        *(Figure(f"  of the {victims}", times) for victims, times in sorted(kills.items())),
        Figure("Goals under fire", len(goals.outcomes) + len(goals.live) - len(PLANS)),
        Figure("Goals that never ended", len(goals.live), at_most=0),
        Figure("Goals with another ending, iteration count or tree", len(differing + off_plan), at_most=0),
        Figure("Goals whose commands were not counted", sum(not t.ran for t in tallies), at_most=0),
        Figure("Commands run", sum(t.ran.total() for t in tallies)),
        Figure("Commands reported as interrupted", sum(t.interruptions for t in tallies)),
        Figure("Commands run twice", sum(t.repeated for t in tallies), at_most=0),
        Figure("Replies lost before they were recorded", sum(t.lost_replies for t in tallies)),
        Figure("Recorded replies bought again", sum(t.bought_again for t in tallies), at_most=0),
        Figure("Orphaned processes", len(orphans), at_most=0),
        Figure("Worktrees left", len(world.worktrees()), at_most=0),
        Figure("Recoveries timed", len(resumes)),
        Figure("Seconds until every goal resumed, median", median(resumes)),
        Figure("Seconds until every goal resumed, worst", max(resumes), at_most=10),
        Figure("Load average", mean(loads)),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=at_least(1), default=100)
    parser.add_argument("--goals", type=at_least(1), default=3, help="how many run at once")
    parser.add_argument("--seed", type=int, default=1)
    main(chaos, parser)
