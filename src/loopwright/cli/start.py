"""Commands that start a run."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from loopwright.cli.output import JsonFlag, RunId, is_interactive, note

_LIMITS = "Limits"

Repo = Annotated[Path, Option(help="The git repository.")]
Checks = Annotated[
    list[str] | None, Option("--check", metavar="CMD", help="A command that must exit 0. Repeatable.")
]
Base = Annotated[str | None, Option(metavar="REF", help="Start from this commit instead of HEAD.")]
Uncommitted = Annotated[bool, Option("--include-uncommitted", help="Start from your uncommitted edits.")]
ModelId = Annotated[
    str | None, Option(metavar="ID", help="Pin the maker to a model, or `auto` to have one chosen.")
]
Iterations = Annotated[int | None, Option(metavar="N", help="By default 10.", rich_help_panel=_LIMITS)]
Budget = Annotated[float | None, Option(metavar="USD", help="By default $10.", rich_help_panel=_LIMITS)]
Timeout = Annotated[
    str | None, Option(metavar="8h", help="Working time; by default 24h.", rich_help_panel=_LIMITS)
]
Approval = Annotated[
    bool | None, Option("--require-approval", help="Wait for you before a result is accepted.")
]
NewId = Annotated[str | None, Option("--id", metavar="ID", help="Name the run, and so its branch.")]
Detach = Annotated[bool, Option("--detach", help="Return once the run has started.")]


def goal(
    text: Annotated[str, typer.Argument(help="What should be true when the run ends.")],
    repo: Repo = Path(),
    checks: Checks = None,
    base: Base = None,
    include_uncommitted: Uncommitted = False,
    model: ModelId = None,
    max_iterations: Iterations = None,
    budget: Budget = None,
    timeout: Timeout = None,
    require_approval: Approval = None,
    run_id: NewId = None,
    detach: Detach = False,
    as_json: JsonFlag = False,
) -> None:
    """Work on a goal until it is verified or a limit ends it.

    `loopwright goal "Make the date parser accept ISO weeks" --check "pytest -q"`
    """
    from loopwright.cli.follow import follow
    from loopwright.client import Client

    if not (base or include_uncommitted or as_json) and is_interactive():
        include_uncommitted = _ask_about_edits(repo)
    starting = Client(progress=note).goal(
        text,
        repo=repo,
        checks=checks or [],
        id=run_id,
        base=base,
        include_uncommitted=include_uncommitted,
        model=model,
        max_iterations=max_iterations,
        budget=budget,
        timeout=timeout,
        require_approval=require_approval,
    )
    follow(starting, as_json, detach)


def continue_(
    ended: RunId,
    model: ModelId = None,
    max_iterations: Iterations = None,
    budget: Budget = None,
    timeout: Timeout = None,
    run_id: NewId = None,
    detach: Detach = False,
    as_json: JsonFlag = False,
) -> None:
    """Start a new run from an ended one's branch, gaps and steering."""
    from loopwright.cli.follow import follow
    from loopwright.client import Client, RunHandle

    async def start() -> RunHandle:
        run = await Client(progress=note).get(ended)
        return await run.continue_(
            id=run_id, model=model, max_iterations=max_iterations, budget=budget, timeout=timeout
        )

    follow(start(), as_json, detach)


def _ask_about_edits(repo: Path) -> bool:
    from loopwright.adapters.git.checkout import inspect_checkout
    from loopwright.domain.text import one_line, plural

    if not (dirty := inspect_checkout(str(repo)).dirty):
        return False
    note(f"You have uncommitted changes to {plural(len(dirty), 'file')}: {one_line(', '.join(dirty))}")
    return typer.confirm("Start from them? (No starts from HEAD.)", default=True, err=True)
