"""The demo and the tutorial run the whole stack on a small repository, with no key."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from loopwright.cli.flags import JsonFlag
from loopwright.cli.output import emit, note, out
from loopwright.domain.common.errors import LoopwrightError

if TYPE_CHECKING:
    from loopwright.testing import StandIn

_SCRIPTED = (
    "The model here is SCRIPTED: it shows the harness, not a model's skill, and its costs are "
    "imaginary. Temporal, git, the checks and the SDK are real."
)
_BUDGET = 1
"""Each of the demo's two goals may spend this many dollars."""


def demo(
    live: Annotated[
        bool, Option("--live", help=f"Use the real model, with your key; at most ${2 * _BUDGET}.")
    ] = False,
    keep: Annotated[bool, Option("--keep", help="Leave the Temporal UI up afterwards.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Watch a run catch a false "done" on a small repository. Needs no API key.

    Example: `loopwright demo --keep`
    """
    import asyncio

    from loopwright.adapters.stack.launcher import Stack
    from loopwright.cli.follow import exit_code, watch
    from loopwright.cli.views import show_status
    from loopwright.client import Client, RunStatus
    from loopwright.settings import load_settings
    from loopwright.testing import StandIn
    from loopwright.testing import demo as story

    if live and not os.environ.get("ANTHROPIC_API_KEY"):
        raise LoopwrightError("--live needs ANTHROPIC_API_KEY. Set it, or leave --live out.")
    folder = Path(tempfile.mkdtemp(prefix="loopwright-demo-"))
    _use_home(folder / "home", live)
    stack = Stack(load_settings())

    async def play() -> list[RunStatus]:
        repo = story.make_repository(folder / "calendar")
        run = await Client(progress=note).goal(
            story.GOAL, repo=repo, checks=[story.CHECK], id="demo", budget=_BUDGET
        )
        first = await watch(run, stay=False)
        if not first.succeeded:
            return [first]
        note(f"Its work is one commit on {first.branch}:\n\n{first.commit_message}\n", "dim")
        note(f"What it wrote to STATE.md:\n\n{(repo / 'STATE.md').read_text()}", "dim")
        note("A second goal, whose agents start with that in their prompt:", "bold")
        model.script = story.SECOND
        second = await Client(progress=note).goal(
            story.SECOND_GOAL, repo=repo, checks=[story.CHECK], base=first.commit, id="demo-2", budget=_BUDGET
        )
        return [first, await watch(second, stay=False)]

    model = StandIn(story.FIRST)

    with contextlib.ExitStack() as exits:
        if not live:
            _use_model(exits.enter_context(model))
        if not keep:
            exits.callback(stack.down)
        status, *later = asyncio.run(play())

    program = "loopwright" if shutil.which("loopwright") else f"{shlex.quote(sys.executable)} -m loopwright"
    running, prefix = stack.find(), f"LOOPWRIGHT_HOME={shlex.quote(str(folder / 'home'))} {program}"
    if as_json:
        where = {"home": str(folder / "home"), "ui": running.ui if running else None}
        emit(status.model_dump(mode="json") | where | {"scripted": not live, "later": later})
    else:
        for each in (status, *later):
            show_status(each, prefix)
            out()
        out(f"The demo has a home of its own{'' if live else '; its model was scripted'}. To look around:")
        out(f"  {prefix} logs demo")
        if running:
            out(f"  {running.ui} is the Temporal UI, until you run: {prefix} down")
    raise Exit(max(map(exit_code, (status, *later))))


def tutorial() -> None:
    """Open a shell in a small project with a scripted model, to follow the tutorial. Needs no API key.

    Example: `loopwright tutorial`
    """
    from loopwright.adapters.stack.launcher import Stack
    from loopwright.settings import load_settings
    from loopwright.testing import StandIn
    from loopwright.testing import tutorial as story
    from loopwright.testing.demo import make_repository

    folder = Path(tempfile.mkdtemp(prefix="loopwright-tutorial-"))
    _use_home(folder / "home", live=False)
    repo, stack = make_repository(folder / "calendar"), Stack(load_settings())
    path = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
    for ending in (signal.SIGHUP, signal.SIGTERM):  # Closing the terminal must stop the stack too.
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    with StandIn(story.script) as model:
        _use_model(model)
        note("This shell has a project and a loopwright home of its own. Type these, and then `exit`:\n")
        note("".join(f"  {command}\n" for command in story.COMMANDS))
        try:
            # The user's startup files could bring back a real key and endpoint.
            variables = os.environ | {
                "PATH": path,
                "PS1": "(tutorial) $ ",
                "PROMPT_COMMAND": "",
                "BASH_ENV": "",
            }
            variables["HISTFILE"] = str(folder / "history")
            shell = subprocess.run(["bash", "--norc"], cwd=repo, env=variables)
        finally:
            stack.down()
    note(f"The tutorial's stack has stopped. Its files are in {folder}.")
    raise Exit(shell.returncode)


def _use_model(model: "StandIn") -> None:
    note(f"{_SCRIPTED}\n", "yellow")
    os.environ.update(ANTHROPIC_API_KEY=model.api_key, ANTHROPIC_BASE_URL=model.url)


def _use_home(home: Path, live: bool) -> None:
    """Keep the user's tools, and none of their runs. Scripted commands are ours, so need no sandbox."""
    from loopwright.adapters.sandbox.backends import sandboxes
    from loopwright.adapters.stack.launcher import PATH_SETTINGS
    from loopwright.settings import load_settings

    settings = load_settings()
    kept = {name: getattr(settings, name) for name in (*PATH_SETTINGS, "sandbox", "open_server")}
    kept["home"] = home
    for name in [name for name in os.environ if name.startswith(("TEMPORAL_", "LOOPWRIGHT_DATABASE_URL"))]:
        del os.environ[name]
    if not live:
        for name in [name for name in os.environ if name.startswith(("LOOPWRIGHT_", "ANTHROPIC_"))]:
            del os.environ[name]
        try:
            sandboxes(settings)[settings.sandbox].probe(note)
        except LoopwrightError:
            note("No sandbox works here, so the scripted commands run without one.", "yellow")
            kept["sandbox"] = "none"
    os.environ.update({f"LOOPWRIGHT_{name.upper()}": str(value) for name, value in kept.items() if value})
