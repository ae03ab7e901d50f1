"""Follow a run in the foreground."""

import asyncio
import contextlib
import re
import shlex
from collections.abc import Awaitable, Callable, Iterator
from typing import NoReturn

import typer
from rich.live import Live

from loopwright.cli.output import console, is_interactive, note
from loopwright.cli.progress import Footer, can_redraw, live_view
from loopwright.cli.views import event_line, report
from loopwright.client import RunHandle
from loopwright.domain.runs.status import RunStatus

INTERRUPTED = 130
_COUNTDOWN = re.compile(r"(?<=Trying again) in [^.]+")


def follow(starting: Awaitable[RunHandle], as_json: bool, detach: bool = False) -> NoReturn:
    status = watch_to_end(starting, as_json, detach)
    report(status, as_json)
    raise typer.Exit(0 if detach else exit_code(status))


def watch_to_end(starting: Awaitable[RunHandle], as_json: bool, detach: bool = False) -> RunStatus:
    """Show the run's progress, and return its last status. Ctrl-C only detaches."""
    run_id = None

    async def start_and_watch() -> RunStatus:
        nonlocal run_id
        run = await starting
        run_id = run.id
        return await (run.status() if detach else watch(run, stay=is_interactive() and not as_json))

    try:
        return asyncio.run(start_and_watch())
    except KeyboardInterrupt:
        if run_id:
            name = shlex.quote(run_id)
            note(f"\nDetached; the run goes on.\n  Come back: loopwright wait {name}")
            note(f"  Stop it:   loopwright cancel {name}")
        else:
            note("\nInterrupted. `loopwright list` shows whether a run had started.")
        raise typer.Exit(INTERRUPTED) from None


async def watch(run: RunHandle, stay: bool) -> RunStatus:
    """With `stay`, keep watching while the run waits for a person. A script would hang there."""
    with progress(run.id) as show:
        async for status in run.watch():
            show(status)
            if status.status == "waiting" and not stay:
                break
    return status


@contextlib.contextmanager
def progress(run_id: str) -> Iterator[Callable[[RunStatus], None]]:
    """Yield a function that shows, on stderr, what is new in a status."""
    errors, shown, reason, link = console(stderr=True), 0, "", ""
    named, footer = 0, Footer()
    live = Live(console=errors, transient=True, redirect_stdout=False) if can_redraw() else None

    def show(status: RunStatus) -> None:
        nonlocal shown, reason, link, named
        if status.ui and status.ui != link:
            note(f"Temporal UI: {(link := status.ui)}", "dim")
        for task in status.tasks[named:]:  # Events name a task only by its number.
            note(f"Task {(named := named + 1)}: {task.title}")
        for event in status.events:
            if event.position > shown:
                shown = event.position
                note(*event_line(event))
        if live:
            live.update(live_view(status))
            return
        footer.show(status)
        if status.status == "running" and (cause := _COUNTDOWN.sub("", status.reason)) not in ("", reason):
            reason = cause
            note(status.reason)

    note(f"Run {run_id}", "bold")
    with live or contextlib.nullcontext():
        yield show
    note("")


def exit_code(status: RunStatus) -> int:
    if status.ended:
        return 0 if status.succeeded else 1
    return 3
