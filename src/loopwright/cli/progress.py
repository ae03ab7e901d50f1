"""How a run and its commands look while under way: live in a terminal, and as sparse lines through a pipe."""

import time

from rich.console import Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from loopwright.adapters.host.kinds import run_kind
from loopwright.cli.output import console, note
from loopwright.cli.views import MARKS, colour, tree_lines
from loopwright.domain.common.text import printable, short_command
from loopwright.domain.runs.progress import ProgressLog, the_rest
from loopwright.domain.runs.status import RunStatus

_ROOM = 4


def can_redraw() -> bool:
    errors = console(stderr=True)
    return errors.is_terminal and not errors.is_dumb_terminal


def command_lines(run: RunStatus) -> list[Text]:
    lines = []
    for command in run.commands[:_ROOM]:
        lines.append((f"  {command.heading(run.id)}", "yellow" if command.state == "waiting" else ""))
        if command.line:
            lines.append((f"    │ {command.line}", "dim"))
    if rest := the_rest(run.commands, _ROOM):
        lines.append((f"  {rest}", "dim"))
    return [Text(printable(line), style, no_wrap=True, overflow="ellipsis") for line, style in lines]


def live_view(run: RunStatus) -> RenderableType:
    count = run_kind(run.kind).view(run, console().width).progress
    doing = run.step if run.status == "running" else run.status
    lines: list[RenderableType] = [
        Text(),
        Spinner("dots", Text(f"{doing} · {count} · {run.spend}", colour(run))),
    ]
    lines += command_lines(run)
    if run.status == "running" and run.activity and not run.commands:
        lines.append(Text(f"  {run.activity}", "dim", no_wrap=True, overflow="ellipsis"))
    for criterion in run.criteria:
        mark, style = MARKS[criterion.met]
        lines.append(
            Text(f"  {mark} {short_command(criterion.text)}", style, no_wrap=True, overflow="ellipsis")
        )
    lines += [Text(line, style, no_wrap=True, overflow="ellipsis") for line, style in tree_lines(run, 6)]
    if run.reason:
        lines.append(Text(f"  {printable(run.reason)}", "yellow"))
    if run.status != "running":
        lines.append(Text(f"  In another terminal: {printable(run.next_step)}"))
    return Group(*lines)


class Footer:
    """Shows a run's commands on stderr. Close it before anything else is printed; `show` opens it again."""

    def __init__(self) -> None:
        self._live: Live | None = None
        self._log: ProgressLog | None = None

    def show(self, run: RunStatus) -> None:
        errors = console(stderr=True)
        if not can_redraw():
            self._log = self._log or ProgressLog(run.id)
            for line in self._log.lines(run.commands, time.monotonic()):
                note(f"{time.strftime('%H:%M:%S')}   {line}")
        elif run.commands:
            if not self._live:
                self._live = Live(console=errors, transient=True, auto_refresh=False, redirect_stdout=False)
                self._live.start()
            self._live.update(Group(*command_lines(run)), refresh=True)
        else:
            self.close()

    def close(self) -> None:
        if self._live:
            self._live.stop()
        self._live = None
