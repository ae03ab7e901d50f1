"""Mine three public repositories with no model, then grade doing nothing and the real commit on every case.

It needs the network, `uv` and `npm`. Each project gets the environment that its owner would have.

Each is mined by `eval mine --no-model`, with `setup = ""` and `flaky_reruns = 0`. Two scripted makers are
then evaluated: one does nothing, and one applies the real commit. This shows that the cases are sound, and
nothing about a model.
"""

import argparse
import asyncio
import base64
import json
import os
import shutil
import subprocess
import time
from pathlib import Path
from typing import Any, NamedTuple

from tests.support.harness import World, git

from benchmarks.rig import Figure, at_least, main, progress
from loopwright.features.evals.logic.suites import EvalCase, read_suite
from loopwright.testing import Reply, Request, bash, say

LEAST_CASES = 10
_PYTHON = "uv venv -q --python /usr/bin/python3 && uv pip install -q -e . pytest pytest-cov"
_NODE = "mkdir .x && npm install --silent --prefix .x mocha@9 && mv .x/node_modules . && rm -r .x"
_SETTINGS = 'setup = ""\nflaky_reruns = 0\n'
_SHELL = dict(os.environ)
"""The installs run in the caller's own environment, which the benchmark then leaves."""


class Project(NamedTuple):
    owner: str
    name: str
    install: str


PROJECTS = (
    Project("tkem", "cachetools", _PYTHON),
    Project("r1chardj0n3s", "parse", _PYTHON),
    Project("visionmedia", "bytes.js", _NODE),
)


class Maker:
    """Does nothing or, once it has `patches`, applies the real commit of the case whose goal it is given."""

    def __init__(self) -> None:
        self.patches: list[tuple[str, bytes]] = []

    def __call__(self, request: Request) -> Reply:
        patches = [patch for goal, patch in self.patches if f"<goal>\n{goal}\n</goal>" in request.text]
        if request.turn or not patches:
            return say("Done.")
        return bash(
            " || ".join(f"echo {base64.b64encode(p).decode()} | base64 -d | git apply" for p in patches)
        )


def _clone(world: World, project: Project, source: str) -> Path:
    repo = world.home.parent / project.name
    git(repo.parent, "clone", "-q", source.format(owner=project.owner, name=project.name), repo.name)
    subprocess.run(project.install, shell=True, check=True, cwd=repo, env=_SHELL)
    (repo / "loopwright.toml").write_text(_SETTINGS)
    (repo / ".git/info/exclude").write_text("loopwright.toml\nnode_modules\n.venv\n")
    return repo


def _patch(repo: Path, case: EvalCase) -> bytes:
    return subprocess.check_output(["git", "diff", "--binary", f"{case.commit}..{case.fix_commit}"], cwd=repo)


async def _loopwright(*arguments: str | Path) -> dict[str, Any]:
    process = await asyncio.create_subprocess_exec("loopwright", *arguments, "--json", stdout=subprocess.PIPE)
    answer: dict[str, Any] = json.loads((await process.communicate())[0])
    assert not process.returncode, answer
    return answer


async def _measure(
    world: World, project: Project, maker: Maker, arguments: argparse.Namespace
) -> list[Figure]:
    repo = await asyncio.to_thread(_clone, world, project, arguments.source)
    suite, began = repo.with_name(f"{project.name}.jsonl"), time.monotonic()
    options = ("--repo", repo, "--output", suite, "--limit", str(arguments.limit))
    mined = await _loopwright("eval", "mine", "--no-model", *options)
    seconds, cases = time.monotonic() - began, read_suite(suite.read_text(), suite.name)
    progress(f"{project.name} at {git(repo, 'rev-parse', '--short', 'HEAD')}: {mined['passed_over']}")
    if arguments.keep:
        shutil.copy(suite, arguments.keep)

    async def graded_as(wanted: str) -> int:
        run = await _loopwright("eval", "run", suite, "--repo", repo, "--arms", "none", "--budget", "100")
        for trial in (each for each in run["evaluation"]["trials"] if each["outcome"] != wanted):
            progress(f"{project.name}, {trial['case']}: {trial['outcome']}. {trial['reason']}")
        return sum(case["outcome"] == wanted for case in run["cases"])

    failed = await graded_as("failed")
    maker.patches += [(case.goal, _patch(repo, case)) for case in cases]
    return [
        Figure(f"{project.name}: commits examined", mined["examined"]),
        Figure(f"{project.name}: seconds to mine", seconds),
        Figure(f"{project.name}: cases", len(cases), at_least=LEAST_CASES),
        Figure(f"{project.name}: doing nothing fails", failed, at_least=len(cases)),
        Figure(f"{project.name}: the real commit passes", await graded_as("passed"), at_least=len(cases)),
    ]


async def mining(world: World, arguments: argparse.Namespace) -> list[Figure]:
    world.script(maker=(maker := Maker()))
    chosen = [each for each in PROJECTS if each.name in (arguments.only or [each.name])]
    measured = await asyncio.gather(*(_measure(world, each, maker, arguments) for each in chosen))
    return [figure for figures in measured for figure in figures]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", default="https://github.com/{owner}/{name}", help="where to clone from")
    parser.add_argument("--limit", type=at_least(1), default=LEAST_CASES, help="cases for each project")
    parser.add_argument("--only", action="append", choices=[each.name for each in PROJECTS])
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="copy the suites here")
    main(mining, parser)
