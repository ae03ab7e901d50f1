"""Commands for the morning after."""

from typing import Annotated

import typer
from typer import Option

from loopwright.cli.flags import Budget, Checks, Detach, Label, NewId, PullRequest, Timeout
from loopwright.cli.inspect import with_run
from loopwright.cli.output import JsonFlag, RunId, emit, note, out


def digest(
    since: Annotated[str, Option(metavar="24h", help="How far back to look.")] = "24h",
    send: Annotated[bool, Option("--send", help="Send it to the targets in `notify` too.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show what was verified, what failed and why, what waits for you, what was learned, and the spend.

    Example: `loopwright digest --since 12h`
    """
    import asyncio

    from loopwright.client.home import Home
    from loopwright.features.reports.logic.digests import as_text

    found = asyncio.run(Home().digest(since, send=send))
    emit(found) if as_json else out(as_text(found))
    for problem in found.problems:
        note(problem, "red")
    raise typer.Exit(1 if found.problems else 0)


def land(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="Verified runs, in the order to merge.")],
    onto: Annotated[str, Option(metavar="REF", help="The tip to put them on.")] = "HEAD",
    checks: Checks = None,
    pr: PullRequest = False,
    budget: Budget = None,
    timeout: Timeout = None,
    label: Label = None,
    run_id: NewId = None,
    detach: Detach = False,
    as_json: JsonFlag = False,
) -> None:
    """Put results on today's tip, verify them together by all their criteria, and leave one branch.

    Example: `loopwright land iso-weeks type-hints --check "pytest -q"`
    """
    from loopwright.cli.follow import follow
    from loopwright.client import Client

    publish = {"pull_request": True} if pr else None
    starting = Client(progress=note).land(
        ids, onto=onto, id=run_id, checks=checks, publish=publish, budget=budget, timeout=timeout, label=label
    )
    follow(starting, as_json, detach)


def discard(
    run_id: RunId,
    reason: Annotated[str, Option(metavar="TEXT", help="Why. Later runs are told.")],
    as_json: JsonFlag = False,
) -> None:
    """Remove a result's branch, and add your reason to memory as a lesson.

    Example: `loopwright discard iso-weeks --reason "We take no new dependencies"`
    """
    run = with_run(run_id, lambda run: run.discard(reason))
    if as_json:
        emit(run)
        return
    out(f"Discarded {run.id}. Memory has the reason, and `loopwright diff` still shows the change.")
    if run.pull_request:
        out(f"Its pull request is yours to close: {run.pull_request}")
