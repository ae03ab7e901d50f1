"""The command line's speed: whole processes, timed from outside.

`--help` and the `status` of a live run are compared with `import anthropic`, which stands for the machine's
speed. `list` and `status` are then compared between a small store and a large one. Both stores copy the rows
of real runs, and are read with the stack down. Each command runs once to warm up, and then by turns with the
others.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tests.support.harness import until

from benchmarks.peers.contenders import ours
from benchmarks.peers.processes import Model
from benchmarks.peers.results import Results, rotated
from benchmarks.peers.stored import copy_id, fill
from benchmarks.peers.task import Task
from benchmarks.rig import progress, running_world
from loopwright.domain.common.errors import LoopwrightError

FEW = 100
TURNS = 20
LOOPWRIGHT = Path(sys.executable).with_name("loopwright")
SCRIPT = 'await parallel([agent(f"Review part {n}", tier="grader") for n in range(4)])'


class Command(NamedTuple):
    name: str
    words: Sequence[str | Path]
    home: Path
    shows: str = ""  # so that a quick wrong answer cannot count


async def cli(model: Model, arguments: argparse.Namespace, results: Results) -> None:
    with running_world(model, arguments.sandbox) as world:
        task = Task(TURNS, holds=True)
        run = await (await ours(world, TURNS)).start(task)
        await until(lambda: len(model.notes(task)["gaps"]) == TURNS, seconds=300)
        commands = [
            Command("import anthropic", [sys.executable, "-c", "import anthropic"], world.home),
            Command("--help", [LOOPWRIGHT, "--help"], world.home, "Usage"),
            Command("status, live", [LOOPWRIGHT, "status", run.id], world.home, "running"),
        ]
        time_commands(commands, arguments.command_repeats, results)
        if not world.stack.find() or (await run.status()).status != "running":
            raise LoopwrightError("The run did not stay live while `status` was timed. Try fewer repeats.")
    results.compare("help_ratio", "command_ms", "--help", "import anthropic")
    results.compare("status_ratio", "command_ms", "status, live", "import anthropic")


async def stored(model: Model, arguments: argparse.Namespace, results: Results) -> None:
    """Four stored runs in five are goals of two iterations. The fifth is a script with four children."""
    with running_world(model, arguments.sandbox) as world:
        loopwright, goal = await ours(world, TURNS), Task(TURNS, setbacks=1)
        await loopwright.do([goal])
        (path := world.home.parent / "review.py").write_text(SCRIPT)
        script = await (await loopwright.client.run(path, repo=loopwright.repo)).result()
        if not script.succeeded:
            raise LoopwrightError(f"The script ended as {script.status}. {script.reason}")
        world.stack.down()

        commands, shown = [], copy_id(goal.name, 0)
        for runs in (FEW, arguments.stored):
            progress(f"Storing {runs} runs")
            home = world.home.with_name(f"home-{runs}")
            rows = fill(world.home / "store.db", home / "store.db", [*[goal.name] * 4, script.id], runs)
            results.about[f"rows_with_{runs}_runs"] = {table: n for table, n in rows.items() if n >= runs}
            commands.append(Command(f"list, {runs} runs", [LOOPWRIGHT, "list"], home, "verified"))
            commands.append(Command(f"status, {runs} runs", [LOOPWRIGHT, "status", shown], home, "verified"))
        time_commands(commands, arguments.command_repeats, results)
    for verb in ("list", "status"):
        many, few = f"{verb}, {arguments.stored} runs", f"{verb}, {FEW} runs"
        results.compare(f"{verb}_scale_ratio", "command_ms", many, few)


def time_commands(commands: Sequence[Command], repeats: int, results: Results) -> None:
    for command in commands:
        _milliseconds(command)  # compiles what it imports, and fills the file cache
    for repeat in range(repeats):
        for command in rotated(commands, repeat):
            results.add(command.name, command_ms=_milliseconds(command))


def _milliseconds(command: Command) -> float:
    env, began = os.environ | {"LOOPWRIGHT_HOME": str(command.home)}, time.perf_counter()
    done = subprocess.run(
        command.words,
        cwd=command.home.parent,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    seconds = time.perf_counter() - began
    if done.returncode or command.shows not in done.stdout:
        raise LoopwrightError(f"{done.stdout}{done.stderr}\n`{command.name}` went wrong, as above.")
    return seconds * 1000
