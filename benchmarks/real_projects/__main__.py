"""Runs the tests of public projects in the shell and in the sandbox, with no loopwright settings.

It downloads each project and its dependencies, and runs their code outside any sandbox.

Each project in projects.toml comes from Debian's source packages, and is set up as its guide says. `doctor
--compare` then compares each test's outcome. The same check also runs in the sandbox from a new clone, where
loopwright must install everything. This needs `npm`, `cargo` and `go`.

The list was fixed before any comparison, but it is no blind test: faults that marshmallow and parse5 showed
were mended. Two setups differ from their guides, which fail in the shell: hypothesis uses its pinned
requirements, and parse5 skips install scripts. No project needs a service, and those in Rust and Go have no
dependencies.
"""

import argparse
import json
import shlex
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.support.harness import World

from benchmarks.real_projects.projects import Owner, debian_mirror, listed_projects
from benchmarks.rig import Figure, main, progress

_MUST_AGREE = 14


@dataclass(frozen=True)
class Outcome:
    verdict: str
    detail: str
    same_in_a_clone: bool


def loopwright(owner: Owner, checkout: Path, *arguments: str) -> dict[str, Any]:
    """Type a command where the owner would. Only their own checkout has an environment to activate."""
    project = owner.project
    line = shlex.join([sys.executable, "-m", "loopwright", *arguments, "--check", project.check, "--json"])
    shell = project.shell if checkout == owner.checkout else "true"
    done = owner.type(f"{shell} && cd {shlex.quote(project.folder)} && {line}", checkout)
    return json.loads(done.stdout) if done.stdout.strip() else {"error": done.stderr[-1000:]}


def compare(owner: Owner, checkout: Path) -> tuple[dict[str, Any] | None, str]:
    """Return the comparison, or else why there is none."""
    report = loopwright(owner, checkout, "doctor", "--compare")
    faults = (each["detail"] for each in report.get("checks", []) if not each["ok"])
    return next(iter(report.get("comparisons", [])), None), report.get("error") or "\n".join(faults)


def describe(side: dict[str, Any]) -> str:
    counts = ", ".join(f"{count:,} {name}" for name, count in (side["tests"] or {}).items() if count)
    return f"{counts or 'no tests counted'}; exit {side['exit_code']}"


def measure(owner: Owner) -> Outcome:
    comparison, faults = compare(owner, owner.checkout)
    in_clone, clone_faults = compare(owner, owner.clone())
    results = [(each["tests"], each["exit_code"]) for each in _sides(comparison, in_clone)]
    if not (same_in_a_clone := len(results) == 2 and results[0] == results[1]):
        progress(f"  in a new clone: {describe(in_clone['sandbox']) if in_clone else clone_faults[:300]}")
    if comparison and comparison["same"]:
        counted = (comparison["checkout"]["tests"] or {}).get("passed")
        verdict = "agrees" if counted else "agrees in exit status"
        return Outcome(verdict, describe(comparison["checkout"]), same_in_a_clone)
    run = loopwright(owner, owner.checkout, "goal", "Tidy the code", "--max-iterations", "1")
    if "error" in run or (not run["iterations"] and not run["cost_usd"]):
        return Outcome("stops at $0", run.get("error") or run["reason"], same_in_a_clone)
    return Outcome("differs", faults, same_in_a_clone)


def _sides(own: dict[str, Any] | None, clone: dict[str, Any] | None) -> list[dict[str, Any]]:
    return [own["checkout"], clone["sandbox"]] if own and clone else []


async def benchmark(world: World, arguments: argparse.Namespace) -> list[Figure]:
    world.script()
    projects = [each for each in listed_projects() if not arguments.only or each.name in arguments.only]
    outcomes = []
    with tempfile.TemporaryDirectory(prefix="loopwright-projects-") as scratch:
        for project in projects:
            progress(f"{project.name} {project.version}")
            owner = Owner(project, (arguments.keep or Path(scratch)).absolute())
            owner.set_up(arguments.mirror or debian_mirror())
            outcomes.append(outcome := measure(owner))
            progress(f"  {outcome.verdict}: {outcome.detail}")

    def count(verdict: str) -> int:
        return sum(each.verdict == verdict for each in outcomes)

    return [
        Figure("Projects", len(projects)),
        Figure("Agree test for test", count("agrees"), at_least=min(len(projects), _MUST_AGREE)),
        Figure("Agree in exit status, with no tests counted", count("agrees in exit status")),
        Figure("Stop at $0 (read each remedy above)", count("stops at $0")),
        Figure("Differ, and spend", count("differs"), at_most=0),
        Figure("Give the shell's counts in a new clone too", sum(each.same_in_a_clone for each in outcomes)),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    names = [each.name for each in listed_projects()]
    parser.add_argument("--only", nargs="+", choices=names, metavar="NAME", help="measure only these")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="set the projects up here, and reuse them")
    parser.add_argument("--mirror", metavar="URL", help="a Debian mirror; by default the one that apt uses")
    main(benchmark, parser)
