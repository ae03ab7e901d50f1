"""`loopwright triage`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from loopwright.cli.flags import COMMON_FLAGS, Commands, run_flags
from loopwright.cli.start import Starter


@run_flags(
    *(*COMMON_FLAGS, "repo", "checks", "base", "maker", "model", "max_iterations"),
    *("protect", "allow_test_changes", "run_anyway", "allow_deps", "connectors", "no_learn"),
)
def triage(
    log: Annotated[Path | None, Option(metavar="FILE", help="The output of the job that failed.")] = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Its JUnit XML report.")] = None,
    last_good: Annotated[str | None, Option(metavar="REF", help="A commit at which CI passed.")] = None,
    reruns: Annotated[int | None, Option(metavar="N", help="Of each failure; by default 5.")] = None,
    **flags: Any,
) -> None:
    """Sort CI failures into flake, bug, dependency, env and infra, and draft the fixes.

    --log reads pytest, unittest, `go test`, `cargo test`, Jest, Vitest, Mocha and `node --test`. For
    cargo-nextest and gotestsum, give --junit.

    Old commits get today's dependencies unless they lock them, so with no lock file, give --last-good. A test
    that hangs hides the rest of its check.

    Example: `loopwright triage --check "pytest -q"`
    """
    starter = Starter(flags | {"log": log, "junit": junit, "last_good": last_good, "reruns": reruns})
    starter.follow(starter.client.triage(**starter.options))


COMMANDS: Commands = {"Start a run": [triage]}
