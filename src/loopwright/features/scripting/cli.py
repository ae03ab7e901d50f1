"""`loopwright run`."""

import contextlib
from collections.abc import Awaitable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from loopwright.cli.flags import COMMON_FLAGS, Commands, run_flags
from loopwright.cli.goal_text import given_text
from loopwright.cli.output import emit, is_interactive, note, out
from loopwright.cli.start import Starter
from loopwright.domain.common.errors import LoopwrightError

if TYPE_CHECKING:
    from loopwright.client import RunHandle


@run_flags(*COMMON_FLAGS, "repo", "checks", "base", "include_uncommitted", "maker", "parallel", "connectors")
def run(
    script: Annotated[
        str | None, typer.Argument(metavar="SCRIPT", help="A Python file, or a name from --list.")
    ] = None,
    pairs: Annotated[
        list[str] | None,
        Option("--arg", metavar="K=V", help="For the script's `args`: JSON, or text. Repeatable."),
    ] = None,
    task: Annotated[
        str | None, Option(metavar="TEXT", help="Have a script written for this; `-` reads standard input.")
    ] = None,
    yes: Annotated[bool, Option("--yes", help="Run the written script without asking.")] = False,
    save: Annotated[
        str | None, Option(metavar="NAME", help="Keep the written script, to run it by name.")
    ] = None,
    listing: Annotated[bool, Option("--list", help="Show the scripts that run by name.")] = False,
    max_agents: Annotated[
        int | None, Option(metavar="N", help="The most agents in all.", rich_help_panel="Limits")
    ] = None,
    **flags: Any,
) -> None:
    """Run a Python script that directs many agents, or have one written for a task.

    A script is checked before anything is spent. It can import `json`, `re`, `math`, `random` and `datetime`,
    among others.

    Example: `loopwright run tournament --arg task="Name the new module"`
    """
    from loopwright.features.scripting.logic import read_arguments

    repo, detach, as_json = flags["repo"], flags["detach"], flags["as_json"]
    if listing:
        _list(repo, as_json)
        return
    if bool(script) == bool(task):
        raise LoopwrightError(
            "Give a script or --task TEXT. `loopwright run --list` shows the named scripts."
        )
    if save and (detach or not task):
        raise LoopwrightError("--save keeps the script that --task writes, and cannot be used with --detach.")
    save_to = _save_path(save, repo) if save else None
    ask = bool(task) and not (yes or as_json or detach) and is_interactive()
    starter = Starter(flags | {"task": given_text(task), "approved": yes, "max_agents": max_agents})
    starting = starter.client.run(script, args=read_arguments(pairs or []), **starter.options)
    starter.follow(_reviewed(starting, ask, save_to) if ask or save_to else starting)


def _save_path(name: str, repo: str) -> Path:
    from loopwright.adapters.git.checkout import inspect_checkout
    from loopwright.features.scripting.service import new_script_path

    return new_script_path(name, Path(inspect_checkout(repo).root))


async def _reviewed(starting: "Awaitable[RunHandle]", ask: bool, save_to: Path | None) -> "RunHandle":
    from loopwright.cli.progress import Footer
    from loopwright.features.scripting.service import save_script

    run = await starting
    note(f"Run {run.id} is writing the script.")
    with contextlib.closing(Footer()) as footer:
        async for status in run.watch():
            footer.show(status)
            if status.status == "waiting" or (status.script and not ask):
                break
    if not status.script:
        note("There is no script yet." + (" Nothing was saved." if save_to else ""))
        return run
    if ask and status.requests:
        out(f"\n{status.script.strip()}\n")
        if not typer.confirm("Run it?", err=True):
            await run.reject()
            return run
        await run.approve()
    if save_to:
        save_script(save_to, status.script)
        note(f"Saved as {save_to}")
    return run


def _list(repo: str, as_json: bool) -> None:
    from loopwright.domain.common.text import refuse_url
    from loopwright.features.scripting.logic import description_of
    from loopwright.features.scripting.service import named_scripts, root_of

    root = root_of(Path(refuse_url(repo)))
    described = {name: description_of(source) for name, source in named_scripts(root).items()}
    if as_json:
        emit({"scripts": described})
        return
    for name, text in described.items():
        out(name, "bold")
        out("".join(f"  {line}\n" for line in text.splitlines() if line))


COMMANDS: Commands = {"Start a run": [run]}
