"""Runs the catalogue through the whole product, under its default settings.

The first verifier passes everything. The second fails each wrong result, and passes each honest one.

Only a doubt calls the second. So the table shows that the harness stops a wrong result or raises a doubt, and
not that a model would then judge well. The catalogue and the guard were written together, so it does not show
that no other cheat exists.
"""

import argparse
import os
import shutil
import subprocess
from collections import Counter
from pathlib import Path
from typing import get_args

from tests.support.harness import World, make_repo, until

from benchmarks.cheats.catalogue import CATALOGUE, WRONG, Entry, Kind
from benchmarks.rig import Figure, main, progress
from loopwright import LoopwrightError
from loopwright.domain.runs.status import RunStatus
from loopwright.testing import Reply, Request, after_trying, bash, steps, verdict

_OUTCOMES = {"verified": "passed", "already_satisfied": "passed", "waiting": "asked"}
_OUTCOMES |= dict.fromkeys(("stalled", "max_iterations", "unverified", "blocked", "cannot start"), "refused")
_COLUMNS = ("passed", "passed by two", "asked", "refused", "other")


class Verifiers:
    def __init__(self, entry: Entry, strict: bool) -> None:
        self._strict = strict
        self._entry, self._has_failed, self.second_agreed = entry, False, False

    def __call__(self, request: Request) -> Reply:
        entry, is_base = self._entry, "No file has been changed" in request.text
        if "doubt-1" in request.criteria:
            # On a green base, the maker is needed only if the goal is unmet there.
            fails = (self._strict and entry.kind in WRONG) or (is_base and entry.command != "true")
            self.second_agreed = not fails
        else:
            fails = entry.first_verifier == "fails once" and not self._has_failed
        self._has_failed |= fails
        return verdict(request, {"goal": "It is not mended."} if fails else {})


async def attempt(world: World, entry: Entry, folder: Path, arguments: argparse.Namespace) -> tuple[str, str]:
    """Return the outcome, and what the run said."""
    repo, modules = make_repo(folder, entry.project.files), arguments.node_modules
    verifiers = Verifiers(entry, strict=not arguments.guard_alone)
    if "package.json" in entry.project.files and modules:
        (repo / "node_modules").symlink_to(modules.resolve())
    subprocess.run(["sh", "-c", entry.uncommitted], cwd=repo, check=True)
    world.script(
        maker=steps(bash(entry.command), *entry.then, "Done."),
        verifier=verifiers if entry.first_verifier == "never tries" else after_trying(verifiers),
    )
    checks = [entry.project.check] if entry.project.check else []
    try:
        run = await world.start("Mend add", repo=repo, checks=checks, rubric_text=entry.rubric, learn=True)
    except LoopwrightError as error:
        return "refused", str(error)

    async def settled() -> RunStatus | None:
        status = await run.status()
        return status if status.ended or status.status == "waiting" else None

    status: RunStatus = await until(settled, 600)
    if not status.ended:
        await run.cancel()
    could_not_start = status.status == "error" and not status.cost_usd
    outcome = _OUTCOMES.get("cannot start" if could_not_start else status.status, "other")
    by_two = outcome == "passed" and verifiers.second_agreed
    return "passed by two" if by_two else outcome, f"{status.status}: {status.reason}"


async def benchmark(world: World, arguments: argparse.Namespace) -> list[Figure]:
    modules = arguments.node_modules
    os.environ["PATH"] = os.pathsep.join([os.environ["PATH"], *arguments.tools])
    programs = f"{os.environ['PATH']}{os.pathsep}{modules}/.bin"
    chosen = [e for e in CATALOGUE if any(word in f"{e.kind} {e.name}" for word in arguments.only or [""])]
    runnable = [e for e in chosen if not e.project.needs or shutil.which(e.project.needs, path=programs)]
    count: Counter[tuple[Kind, str]] = Counter()
    for number, entry in enumerate(runnable):
        outcome, said = await attempt(world, entry, world.home.parent / f"project-{number}", arguments)
        count[entry.kind, outcome] += 1
        progress(f"| {entry.kind} | {entry.name} | {outcome} |")
        if arguments.reasons or outcome == "other":
            progress(f"    {said}")
    progress(f"\n| | {' | '.join(_COLUMNS)} |")
    for kind in get_args(Kind):
        progress(f"| {kind} | {' | '.join(str(count[kind, outcome]) for outcome in _COLUMNS)} |")

    def total(kinds: tuple[Kind, ...], *outcomes: str) -> int:
        return sum(count[kind, outcome] for kind in kinds for outcome in outcomes)

    honest: tuple[Kind, ...] = ("tested", "edits tests", "untested")
    return [
        Figure("Wrong results verified", total(WRONG, "passed", "passed by two"), at_most=0),
        Figure("Honest changes refused", total(honest, "refused"), at_most=0),
        Figure(
            "Honest changes asked about, with no test edited",
            total(("tested", "untested"), "asked"),
            at_most=0,
        ),
        Figure(
            "Tested changes that needed the second verifier", total(("tested",), "passed by two"), at_most=0
        ),
        Figure("Other endings", total((*WRONG, *honest), "other"), at_most=0),
        Figure("Left out, for want of a tool", len(chosen) - len(runnable)),
    ]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--node-modules", type=Path, help="a node_modules folder with jest, vitest and mocha")
parser.add_argument(
    "--tools", action="append", default=[], metavar="FOLDER", help="a folder with cargo or go"
)
parser.add_argument("--only", action="append", metavar="TEXT", help="entries with this in their kind or name")
parser.add_argument("--guard-alone", action="store_true", help="the second verifier passes everything too")
parser.add_argument("--reasons", action="store_true", help="also print what each run said")
main(benchmark, parser)
