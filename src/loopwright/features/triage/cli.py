"""`loopwright triage`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from loopwright.cli import flags
from loopwright.cli.output import JsonFlag, note


def triage(
    repo: flags.Repo = ".",
    checks: flags.Checks = None,
    log: Annotated[Path | None, Option(metavar="FILE", help="The output of the job that failed.")] = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Its JUnit XML report.")] = None,
    last_good: Annotated[str | None, Option(metavar="REF", help="A commit at which CI passed.")] = None,
    reruns: Annotated[int | None, Option(metavar="N", help="Of each failure; by default 5.")] = None,
    base: flags.Base = None,
    model: flags.ModelId = None,
    max_iterations: flags.Iterations = None,
    budget: flags.Budget = None,
    timeout: flags.Timeout = None,
    protect: flags.Protect = None,
    allow_test_changes: flags.AllowTestChanges = None,
    allow_deps: flags.AllowDeps = None,
    connectors: flags.Connectors = None,
    no_learn: flags.NoLearn = False,
    label: flags.Label = None,
    run_id: flags.NewId = None,
    detach: flags.Detach = False,
    as_json: JsonFlag = False,
) -> None:
    """Sort CI failures into flake, bug, dependency, env and infra, and draft the fixes.

    Example: `loopwright triage --check "pytest -q"`
    """
    options = {name: value for name, value in locals().items() if name not in _NOT_OPTIONS}
    from loopwright.cli.follow import follow
    from loopwright.client import Client

    starting = Client(progress=note).triage(id=run_id, learn=False if no_learn else None, **options)
    follow(starting, as_json, detach)


_NOT_OPTIONS = ("no_learn", "run_id", "detach", "as_json")
