"""The command that runs a script."""

from collections.abc import Awaitable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from loopwright.cli.flags import (
    Base,
    Budget,
    Checks,
    Connectors,
    Detach,
    Label,
    NewId,
    Parallel,
    Repo,
    Timeout,
    Uncommitted,
)
from loopwright.cli.output import JsonFlag, emit, is_interactive, note, out
from loopwright.domain.common.errors import LoopwrightError

if TYPE_CHECKING:
    from loopwright.client import RunHandle


def run(
    script: Annotated[
        str | None, typer.Argument(metavar="[SCRIPT]", help="A Python file, or a name from --list.")
    ] = None,
    pairs: Annotated[
        list[str] | None, Option("--arg", metavar="K=V", help="For the script's `args`: JSON, or text.")
    ] = None,
    task: Annotated[str | None, Option(metavar="TEXT", help="Have a script written for this.")] = None,
    yes: Annotated[bool, Option("--yes", help="Run the written script without asking.")] = False,
    save: Annotated[
        str | None, Option(metavar="NAME", help="Keep the written script, to run it by name.")
    ] = None,
    listing: Annotated[bool, Option("--list", help="Show the scripts that run by name.")] = False,
    repo: Repo = ".",
    checks: Checks = None,
    base: Base = None,
    include_uncommitted: Uncommitted = False,
    parallel: Parallel = None,
    max_agents: Annotated[
        int | None, Option(metavar="N", help="The most agents in all.", rich_help_panel="Limits")
    ] = None,
    budget: Budget = None,
    timeout: Timeout = None,
    connectors: Connectors = None,
    label: Label = None,
    run_id: NewId = None,
    detach: Detach = False,
    as_json: JsonFlag = False,
) -> None:
    """Run a Python script that directs many agents, or have one written for a task.

    Example: `loopwright run tournament --arg task="Name the new module"`
    """
    from loopwright.cli.follow import follow
    from loopwright.client import Client
    from loopwright.features.scripting.logic import read_arguments

    if listing:
        _list(repo, as_json)
        return
    if bool(script) == bool(task):
        raise LoopwrightError(
            "Give a script or --task TEXT. `loopwright run --list` shows the named scripts."
        )
    if save and (detach or not task):
        raise LoopwrightError("--save keeps the script that --task writes, and cannot be used with --detach.")
    place = _place(save, repo) if save else None
    ask = bool(task) and not (yes or as_json or detach) and is_interactive()
    starting = Client(progress=note).run(
        script,
        task=task,
        args=read_arguments(pairs or []),
        approved=yes,
        repo=repo,
        checks=checks,
        id=run_id,
        base=base,
        include_uncommitted=include_uncommitted,
        agents_at_once=parallel,
        max_agents=max_agents,
        budget=budget,
        timeout=timeout,
        connectors=connectors,
        label=label,
    )
    follow(_reviewed(starting, ask, place) if ask or place else starting, as_json, detach)


def _place(name: str, repo: str) -> Path:
    from loopwright.adapters.git.checkout import inspect_checkout
    from loopwright.features.scripting.service import place_for

    return place_for(name, Path(inspect_checkout(repo).root))


async def _reviewed(starting: "Awaitable[RunHandle]", ask: bool, place: Path | None) -> "RunHandle":
    started = await starting
    note(f"Run {started.id} is writing the script.")
    await _review(started, ask, place)
    return started


async def _review(run: "RunHandle", ask: bool, place: Path | None) -> None:
    from loopwright.features.scripting.service import save_script

    async for status in run.watch():
        if status.status == "waiting" or (status.script and not ask):
            break
    if not status.script:
        note("There is no script yet." + (" Nothing was saved." if place else ""))
        return
    if ask and status.requests:
        out(f"\n{status.script.strip()}\n")
        if not typer.confirm("Run it?", err=True):
            await run.reject()
            return
        await run.approve()
    if place:
        save_script(place, status.script)
        note(f"Saved as {place}")


def _list(repo: str, as_json: bool) -> None:
    from loopwright.domain.common.text import refuse_url
    from loopwright.features.scripting.logic import about
    from loopwright.features.scripting.service import named_scripts, root_of

    root = root_of(Path(refuse_url(repo)))
    described = {name: about(source) for name, source in named_scripts(root).items()}
    if as_json:
        emit({"scripts": described})
        return
    for name, text in described.items():
        out(name, "bold")
        out("".join(f"  {line}\n" for line in text.splitlines() if line))
