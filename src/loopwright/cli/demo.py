"""The demo runs the whole stack on a small repository, with no key."""

import contextlib
import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from loopwright.cli.flags import JsonFlag
from loopwright.cli.output import emit, note, out
from loopwright.domain.common.errors import LoopwrightError

_SCRIPTED = (
    "The model in this demo is SCRIPTED: it shows the harness, not a model's skill, and its costs are "
    "imaginary. Temporal, git, the checks and the SDK are real."
)


def demo(
    live: Annotated[bool, Option("--live", help="Use the real model, with your key; at most $2.")] = False,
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
            story.GOAL, repo=repo, checks=[story.CHECK], id="demo", budget=1
        )
        first = await watch(run, stay=False)
        if not first.succeeded:
            return [first]
        note(f"Its work is one commit on {first.branch}:\n\n{first.commit_message}\n", "dim")
        note(f"What it wrote to STATE.md:\n\n{(repo / 'STATE.md').read_text()}", "dim")
        note("A second goal, whose agents start with that in their prompt:", "bold")
        model.script = story.SECOND
        then: dict[str, Any] = {"repo": repo, "checks": [story.CHECK], "base": first.commit, "budget": 1}
        second = await Client(progress=note).goal(story.SECOND_GOAL, id="demo-2", **then)
        return [first, await watch(second, stay=False)]

    model = StandIn(story.FIRST)

    with contextlib.ExitStack() as exits:
        if not live:
            note(f"{_SCRIPTED}\n", "yellow")
            exits.enter_context(model)
            os.environ.update(ANTHROPIC_API_KEY=model.api_key, ANTHROPIC_BASE_URL=model.url)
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
            note("No sandbox works here, so the demo's own commands run without one.", "yellow")
            kept["sandbox"] = "none"
    os.environ.update({f"LOOPWRIGHT_{name.upper()}": str(value) for name, value in kept.items() if value})
