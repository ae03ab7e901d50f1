"""The list of commands: the core's, and those that each feature's `cli` names in `COMMANDS`."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperGroup, TyperOption

from loopwright.cli import control, demo, doctor, inspect, machine, results, rubric, schema, service, start
from loopwright.cli.flags import Command, Commands
from loopwright.cli.output import out
from loopwright.features import feature_modules
from loopwright.telemetry.context import set_caller

_CORE: Commands = {
    "Start here": [demo.tutorial, start.goal, inspect.status, inspect.diff, start.continue_, doctor.doctor],
    "Start a run": [start.verify, demo.demo, rubric.app, schema.schema],
    "Follow a run": [inspect.wait, inspect.list_, inspect.logs, inspect.receipt, inspect.screenshots],
    "Control a run": [
        *(control.pause, control.resume, control.steer, control.extend),
        *(control.approve, control.reject, control.cancel),
    ],
    "Review results": [results.land, results.discard],
    "This machine": [machine.init, machine.up, machine.down, machine.worker, machine.gc, service.app],
}


class _PlainHelp(TyperGroup):
    """Hides the types, such as `<bool>` and `<str>`, that Typer shows beside switches and arguments."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        commands: list[Any] = [self]
        for command in commands:
            commands += command.commands.values() if isinstance(command, TyperGroup) else ()
            for each in command.get_params(ctx):
                if isinstance(each, TyperOption) and each.is_flag:
                    each.metavar = ""
                elif isinstance(each, TyperArgument):
                    vars(each)["display_type_rich"] = lambda ctx: None  # Typer has no setting for this.
        return super().parse_args(ctx, args)


def app_for(arguments: Sequence[str] = ()) -> typer.Typer:
    """Return an app with only the command that is asked for, or else with all.

    Typer builds the flags of every command that it is given, and a command of the core needs no feature.
    """
    asked = next((each for each in _commands() if _name_of(each[1]) in arguments[:1]), None)
    app = typer.Typer(
        cls=_PlainHelp, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="markdown"
    )
    app.callback()(_root)
    for panel, command in [asked] if asked else _commands():
        if isinstance(command, typer.Typer):
            app.add_typer(command, rich_help_panel=panel)
        else:
            app.command(_name_of(command), rich_help_panel=panel)(command)
    return app


def _commands() -> Iterator[tuple[str, Command | typer.Typer]]:
    """Yield each command with its panel. A feature is imported only when its turn comes."""
    features = (module.COMMANDS for module in feature_modules("loopwright.features.{}.cli"))
    for commands in chain([_CORE], features):
        yield from ((panel, command) for panel, listed in commands.items() for command in listed)


def _name_of(command: Command | typer.Typer) -> str | None:
    if isinstance(command, typer.Typer):
        return command.info.name
    return command.__name__.rstrip("_").replace("_", "-")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        out(f"loopwright {version('loopwright')}")
        raise typer.Exit


def _root(
    context: typer.Context,
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Hand it a goal and a git repository; come back to a verified branch.

    Example: `loopwright goal "Make the date parser accept ISO weeks" --check "pytest -q"`

    New here? `loopwright tutorial` takes ten minutes, and needs no API key.

    Exit codes: 0 success, 1 failure, 2 bad input or setup, 3 the run waits for you.
    """
    set_caller(f"loopwright {context.invoked_subcommand}")
