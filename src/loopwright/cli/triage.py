"""`loopwright triage`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from loopwright.cli import start
from loopwright.cli.output import JsonFlag, note


def triage(
    repo: start.Repo = ".",
    checks: start.Checks = None,
    log: Annotated[Path | None, Option(metavar="FILE", help="The output of the job that failed.")] = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Its JUnit XML report.")] = None,
    last_good: Annotated[str | None, Option(metavar="REF", help="A commit at which CI passed.")] = None,
    reruns: Annotated[int | None, Option(metavar="N", help="Of each failure; by default 5.")] = None,
    base: start.Base = None,
    model: start.ModelId = None,
    max_iterations: start.Iterations = None,
    budget: start.Budget = None,
    timeout: start.Timeout = None,
    protect: start.Protect = None,
    allow_test_changes: start.AllowTestChanges = None,
    allow_deps: start.AllowDeps = None,
    no_learn: start.NoLearn = False,
    run_id: start.NewId = None,
    detach: start.Detach = False,
    as_json: JsonFlag = False,
) -> None:
    """Sort CI failures into flake, bug, dependency, env and infra, and draft the fixes.

    `loopwright triage --check "pytest -q"`
    """
    options = {name: value for name, value in locals().items() if name not in _NOT_OPTIONS}
    from loopwright.cli.follow import follow
    from loopwright.client import Client

    starting = Client(progress=note).triage(id=run_id, learn=False if no_learn else None, **options)
    follow(starting, as_json, detach)


_NOT_OPTIONS = ("no_learn", "run_id", "detach", "as_json")
