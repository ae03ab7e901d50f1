"""What do the server's door and the sandbox's proxy add to a turn?

Two whole goals differ by more than the target even when nothing differs between them. So each cost is
measured by itself, and compared with a turn of the same run.

The door's cost is its CPU time over a goal in which each turn is a sandboxed command. The proxy's is the
median difference between that command with the proxy and without it, run by turns.
"""

import argparse
import itertools
import time
from statistics import median
from unittest import mock

import psutil
from tests.support.harness import FIX, World, git, make_repo

from benchmarks.rig import Figure, at_least, main
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.sandbox.backends import BubblewrapSandbox, sandboxes
from loopwright.adapters.sandbox.process import supervise
from loopwright.domain.workspace.environment import CommandEnvironment, Workspace
from loopwright.settings import load_settings
from loopwright.testing import Reply, Request, bash, say

COMMAND = "seq 500"
MOST_PER_CENT = 5


class Maker:
    """Runs one command a turn, and notes the time and the door's CPU time at each."""

    def __init__(self, turns: int, door: psutil.Process) -> None:
        self.times: list[float] = []
        self.door_times: list[float] = []
        self._turns, self._door = turns, door

    def __call__(self, request: Request) -> Reply:
        if len(self.times) > self._turns:
            return say("Done.")
        cpu = self._door.cpu_times()
        self.times.append(time.perf_counter())
        self.door_times.append(cpu.user + cpu.system)
        return FIX if len(self.times) > self._turns else bash(f"{COMMAND} # {len(self.times)}")


async def proxy_seconds(world: World, pairs: int) -> float:
    """Run the command with the proxy and without it by turns, and return the median difference."""
    home, head = world.home.parent / "commands", git(world.repo, "rev-parse", "HEAD")
    mirrors = Mirrors(home)
    worktrees = Worktrees(home, mirrors, sandboxes(load_settings()))
    site = CommandEnvironment(repo=str(world.repo))
    workspace = Workspace(key="commands", run="commands", queue="", commit=head)
    await mirrors.fetch(site.repo, head)

    async def timed() -> float:
        began = time.perf_counter()
        await worktrees.run(site, workspace, COMMAND, 60)
        return time.perf_counter() - began

    differences = []
    for _ in range(pairs):
        with mock.patch.object(BubblewrapSandbox, "run", staticmethod(supervise)):
            without = await timed()
        differences.append(await timed() - without)
    return median(differences)


async def isolation(world: World, arguments: argparse.Namespace) -> list[Figure]:
    maker = Maker(arguments.turns, psutil.Process(world.stack.up().server_pid))
    world.repo = make_repo(world.home.parent / "repo")
    world.script(maker=maker)
    status = await (await world.start(max_turns=arguments.turns + 5, budget=1000)).result()

    turn = median(later - earlier for earlier, later in itertools.pairwise(maker.times))
    door = (maker.door_times[-1] - maker.door_times[0]) / arguments.turns
    proxy = await proxy_seconds(world, arguments.turns)
    return [
        Figure("Goals verified", int(status.status == "verified"), at_least=1),
        Figure("A turn, with both (ms)", turn * 1000),
        Figure("The door's CPU time a turn (ms)", door * 1000),
        Figure("The proxy's time a command (ms)", proxy * 1000),
        Figure("Added to a turn (%)", 100 * (door + proxy) / (turn - door - proxy), at_most=MOST_PER_CENT),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=at_least(50), default=200)
    main(isolation, parser)
