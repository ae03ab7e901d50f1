"""Strike goals, fan-outs and routines with seeded faults. Does each end in time, and for its true cause?

A few goals or fan-outs run at a time, on a path or a git:// URL, while the gateway takes events for a
routine. Each is scripted to end as verified, max_iterations, blocked or timed_out. The settings are the
shipped ones, but for three iterations, a short limit on the goals that never finish, and the routine's
`max_per_hour`. The embedded stack's home is on a disk of 1 GB.

The faults are kills, a full disk, outages of the remote, the API and the database, and Temporal's cancel,
terminate and reset. An outage lasts 1 to 35 seconds, and three faults in ten come before the runs have
recovered. The seed fixes the choice of faults, but not the moment in a run that each meets.

An ending is true if it names the control that was sent, or has the status, iterations and diff of an
undisturbed run. A run is past its limits after twice its `timeout`, since distilling may take as long again,
and one more minute. Times leave out the spans in which the worker, the server or the store could do nothing.
A model call is late if it arrives over a second after the end. Commands count themselves in a file of the
work. Checks are not counted, since an interrupted one is meant to run again.
"""

import argparse
import asyncio
import contextlib
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import mean, median

import psutil
from temporalio.service import RPCError
from tests.support.fleet import postgres_programs, postgres_server
from tests.support.git_server import GitServer
from tests.support.harness import World, git, make_repo
from tests.support.webhooks import gateway

from benchmarks.chaos.faults import Faults, FleetFaults, send_control
from benchmarks.chaos.figures import Timeline, judge
from benchmarks.chaos.model import Model
from benchmarks.chaos.work import Work
from benchmarks.rig import Figure, at_least, main, progress

CONTROLS = ("cancel", "terminate", "reset")
OUTAGE_SECONDS = (1, 2, 3, 5, 8, 35)  # The longest outlasts every timeout on the way to a remote or a store.
HASTY = 0.3  # This share of faults does not wait for recovery from the one before.
LONGEST_GAP = 1.5
PATIENCE = 300
DISK = "1g"


class Chaos:
    def __init__(self, world: World, work: Work, faults: Faults, model: Model, dice: random.Random) -> None:
        self._world, self._work, self._faults, self._model, self._dice = world, work, faults, model, dice
        self.counts, self.timeline = Counter[str](), Timeline()
        self.resumes: list[float] = []
        self._has_recovered = True

    async def strike(self, left: int) -> None:
        """Cause a fault. In an outage an event may come, and a button be pressed, which is a fault too."""
        dice, kinds = self._dice, self._faults.kinds()
        name = dice.choice([*kinds, *CONTROLS])
        if name in CONTROLS:
            await self._press(name)
            return
        self.counts[name] += 1
        began, is_outage = time.time(), name.endswith(("away", "program"))
        async with kinds[name]():
            pause = asyncio.sleep(dice.choice(OUTAGE_SECONDS) if is_outage else 0)
            event = asyncio.create_task(self._work.send_event() if dice.random() < 0.4 else asyncio.sleep(0))
            if is_outage and left > 1 and dice.random() < 0.4:
                await asyncio.sleep(dice.uniform(0, 1))
                await self._press(dice.choice(CONTROLS))
            await pause
        await event
        if name.startswith(("kill", "database")) or name.endswith("program"):
            self.timeline.stood_still.append((began, time.time()))
        progress(f"Fault {self.counts.total()}: {name}, for {time.time() - began:.0f} s")
        was_recovered, self._has_recovered = self._has_recovered, dice.random() > HASTY
        if self._has_recovered:
            seconds = await self._seconds_to_resume()
            # After an outage a run may be in a long pause before a retry, which is no measure of a kill.
            self.resumes += [seconds] if name.startswith("kill") and was_recovered else []

    async def finish(self) -> None:
        deadline = time.monotonic() + PATIENCE
        while self._work.live and time.monotonic() < deadline:
            await asyncio.sleep(0.5)
            await self._work.fill(0)

    async def _press(self, control: str) -> None:
        if untouched := [job for job in self._work.live if not job.control]:
            job = self._dice.choice(untouched)
            with contextlib.suppress(RPCError):  # The run has just ended, or its firing is still queued.
                await send_control(await self._world.temporal(), control, job.id, self._dice)
                job.control, job.controlled_at = control, time.time()
                self.counts[control] += 1
                progress(f"Fault {self.counts.total()}: {control} of {job.name}")

    async def _seconds_to_resume(self) -> float:
        """Wait until each goal and fan-out has called the model, taken a step or ended."""
        began, still = time.monotonic(), await self._work.marks(self._model)
        while still and time.monotonic() - began < PATIENCE:
            await asyncio.sleep(0.2)
            still = dict(still.items() & (await self._work.marks(self._model)).items())
        return time.monotonic() - began


async def chaos(world: World, arguments: argparse.Namespace) -> list[Figure]:
    model, dice = Model(), random.Random(arguments.seed)
    world.model.script = model
    with contextlib.ExitStack() as exits:
        remote = _repository(world, exits)
        if arguments.fleet:
            postgres = exits.enter_context(postgres_server(postgres_programs()))
            faults: Faults = exits.enter_context(FleetFaults(postgres, world, model, remote, dice))
        else:
            faults = Faults(world, model, remote, dice)
        work = Work(world, remote.url)
        await work.add_routine(exits.enter_context(gateway())[1])
        run = Chaos(world, work, faults, model, dice)
        await work.start_each_kind()
        await run.finish()
        undisturbed, loads = list(work.jobs), []
        while (left := arguments.faults - run.counts.total()) > 0:
            await work.fill(arguments.runs)
            await asyncio.sleep(dice.uniform(0, LONGEST_GAP))
            await run.strike(left)
            loads.append(os.getloadavg()[0])
        await run.finish()
        left_open, charged_later = await _workflows_left(world), await work.charged_later()
        worktrees = list(faults.home.glob("worktrees/*"))
        for left in worktrees:
            progress(f"Left: {left.name}, with {sorted(each.name for each in left.iterdir())}")
    world.stack.down()
    return [
        Figure("Faults", run.counts.total()),
        *(Figure(f"  {name}", times) for name, times in sorted(run.counts.items())),
        *judge(work, undisturbed, model, run.timeline),
        Figure("Runs charged after their end", charged_later, at_most=0),
        Figure("Workflows left open", left_open, at_most=0),
        Figure("Worktrees left", len(worktrees), at_most=0),
        Figure(
            "Orphaned processes", len(_alive([*faults.orphans, *_working_in(world.home.parent)])), at_most=0
        ),
        Figure("Seconds until every run resumed after a kill, median", median(run.resumes or [0])),
        Figure("Seconds until every run resumed after a kill, worst", max(run.resumes or [0]), at_most=10),
        Figure("Load average", mean(loads)),
    ]


def _repository(world: World, exits: contextlib.ExitStack) -> GitServer:
    """Make the checkout and its remote. They are not on the home's disk, so that it fills without them."""
    folder = Path(
        exits.enter_context(tempfile.TemporaryDirectory(prefix="loopwright-chaos-", dir="/var/tmp"))
    )
    world.repo = make_repo(folder / "repo")
    remote = exits.enter_context(GitServer(world.repo, folder))
    git(world.repo, "remote", "add", "origin", remote.url)
    git(world.repo, "fetch", "-q", "origin")
    git(world.repo, "branch", "-u", "origin/main")
    return remote


async def _workflows_left(world: World) -> int:
    temporal, deadline = await world.temporal(), time.monotonic() + 60
    while (
        left := (await temporal.count_workflows("ExecutionStatus = 'Running'")).count
    ) and time.monotonic() < deadline:
        await asyncio.sleep(1)
    return left


def _alive(processes: list[psutil.Process]) -> set[psutil.Process]:
    alive = set()
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.add(process)
    return alive


def _working_in(folder: Path) -> Iterator[psutil.Process]:
    for process in psutil.process_iter(["cwd", "cmdline"]):
        if str(folder) in " ".join([process.info["cwd"] or "", *(process.info["cmdline"] or [])]):
            yield process


def _on_a_small_disk() -> int:
    """Run again with a small disk as the temporary folder, mounted where no other process sees it."""
    unshare = [
        shutil.which("unshare") or "unshare",
        "--mount",
        *(["--map-root-user"] if os.geteuid() else []),
    ]
    with tempfile.TemporaryDirectory(prefix="loopwright-disk-") as folder:
        mount = f'mount -t tmpfs -o size={DISK} tmpfs "$TMPDIR" && exec "$@"'
        again = [sys.executable, "-m", "benchmarks.chaos", *sys.argv[1:]]
        return subprocess.call(
            [*unshare, "sh", "-c", mount, "sh", *again], env=os.environ | {"TMPDIR": folder}
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=at_least(1), default=100)
    parser.add_argument("--runs", type=at_least(1), default=3, help="how many goals and fan-outs run at once")
    parser.add_argument("--fleet", action="store_true", help="use PostgreSQL, and a worker of a fleet")
    parser.add_argument("--seed", type=int, default=1)
    if not (parser.parse_known_args()[0].fleet or "loopwright-disk-" in tempfile.gettempdir()):
        sys.exit(_on_a_small_disk())
    main(chaos, parser, shipped_defaults=True)
