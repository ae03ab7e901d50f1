"""The command line. Commands import what they need when they run, so that help is instant."""

import atexit
import gc
import os
import sys
from typing import Annotated, Any

import typer

from loopwright.cli import control, demo, inspect, rubric, service, stack, start
from loopwright.cli import inspect as screenshots
from loopwright.cli import results as morning
from loopwright.cli import stack as init
from loopwright.cli import stack as upkeep
from loopwright.cli.output import emit, note, out
from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.evals.cli import commands as evals
from loopwright.features.experiments.cli import commands as optimize
from loopwright.features.memory.cli import memory
from loopwright.features.memory.cli import skills as skill
from loopwright.features.reports import cli as report
from loopwright.features.routines.cli import routine, serve
from loopwright.features.scripting import cli as run
from loopwright.features.triage import cli as triage
from loopwright.telemetry.context import called_as

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="markdown")

_GROUPS: dict[str, list[Any]] = {
    "Start a run": [
        start.goal,
        start.fanout,
        run.run,
        triage.triage,
        optimize.optimize,
        start.continue_,
        start.verify,
        demo.demo,
    ],
    "Follow a run": [
        inspect.status,
        inspect.wait,
        inspect.list_,
        inspect.logs,
        inspect.diff,
        inspect.receipt,
        screenshots.screenshots,
        optimize.experiments,
    ],
    "Control a run": [
        *(control.pause, control.resume, control.steer, control.extend),
        *(control.approve, control.reject, control.cancel),
    ],
    "The morning after": [morning.digest, report.report, morning.land, morning.discard],
    "This machine": [init.init, stack.doctor, stack.up, stack.down, stack.worker, serve.serve, upkeep.gc],
}
for _panel, _commands in _GROUPS.items():
    for _command in _commands:
        app.command(_command.__name__.rstrip("_"), rich_help_panel=_panel)(_command)
rubric.app.command()(start.draft)
memory.app.command()(start.recheck)
memory.app.command()(start.dream)
skill.app.command()(evals.improve)
skill.app.command()(evals.ablate)
routine.app.command()(serve.token)
app.add_typer(routine.app, name="routine", rich_help_panel="Start a run")
app.add_typer(rubric.app, name="rubric", rich_help_panel="Start a run")
app.add_typer(memory.app, name="memory", rich_help_panel="What runs have learned")
app.add_typer(skill.app, name="skill", rich_help_panel="What runs have learned")
app.add_typer(evals.app, name="eval", rich_help_panel="What runs have learned")
app.add_typer(service.app, name="service", rich_help_panel="This machine")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        out(f"loopwright {version('loopwright')}")
        raise typer.Exit


@app.callback()
def _root(
    context: typer.Context,
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Hand it a goal and a git repository; come back to a verified branch.

    Example: `loopwright goal "Make the date parser accept ISO weeks" --check "pytest -q"`

    New here? `loopwright demo` needs no API key, and `loopwright doctor` checks this machine.

    Exit codes: 0 success, 1 failure, 2 bad input or setup, 3 the run waits for you.
    """
    called_as(f"loopwright {context.invoked_subcommand}")


def main() -> None:
    # Imports make many lasting objects, and walking them took a quarter of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="loopwright")
    except LoopwrightError as error:
        note(f"Error: {error}", "red")
        _emit_error(str(error))
        sys.exit(2)
    except SystemExit as ending:
        if isinstance(misuse := ending.__context__, typer.TyperException):  # Typer has shown it on stderr
            _emit_error(misuse.format_message())
        raise
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _emit_error(message: str) -> None:
    if "--json" in sys.argv:
        emit({"error": message})
