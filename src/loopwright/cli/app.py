"""The list of commands: the core's, and those that each feature's `cli` names in `COMMANDS`."""

import copy
from collections.abc import Sequence
from typing import Annotated

import typer
from typer.models import TyperInfo

from loopwright.cli import control, demo, doctor, inspect, machine, results, rubric, schema, service, start
from loopwright.cli.flags import Commands
from loopwright.cli.output import out
from loopwright.features import feature_modules
from loopwright.telemetry.context import set_caller

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="markdown")

_CORE: Commands = {
    "Start a run": [start.goal, start.continue_, start.verify, demo.demo, rubric.app, schema.schema],
    "Follow a run": [
        *(inspect.status, inspect.wait, inspect.list_, inspect.logs),
        *(inspect.diff, inspect.receipt, inspect.screenshots),
    ],
    "Control a run": [
        *(control.pause, control.resume, control.steer, control.extend),
        *(control.approve, control.reject, control.cancel),
    ],
    "The morning after": [results.land, results.discard],
    "This machine": [
        *(machine.init, doctor.doctor, machine.up, machine.down),
        *(machine.worker, machine.gc, service.app),
    ],
}


def _register(commands: Commands) -> None:
    for panel, listed in commands.items():
        for command in listed:
            if isinstance(command, typer.Typer):
                app.add_typer(command, rich_help_panel=panel)
            else:
                name = command.__name__.rstrip("_").replace("_", "-")
                app.command(name, rich_help_panel=panel)(command)


_register(_CORE)
for _feature in feature_modules("loopwright.features.{}.cli"):
    _register(_feature.COMMANDS)


def app_for(arguments: Sequence[str]) -> typer.Typer:
    """Leave out the commands that are not asked for, since Typer would first build the flags of each."""
    narrow = copy.copy(app)
    narrow.registered_commands = [each for each in app.registered_commands if each.name in arguments[:1]]
    narrow.registered_groups = [each for each in app.registered_groups if _name_of(each) in arguments[:1]]
    return narrow if narrow.registered_commands or narrow.registered_groups else app


def _name_of(group: TyperInfo) -> str | None:
    return group.typer_instance.info.name if group.typer_instance else None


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
    set_caller(f"loopwright {context.invoked_subcommand}")
