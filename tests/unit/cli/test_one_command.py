"""A call builds only the command that it names."""

import pytest
from typer.main import get_command

from loopwright.cli.app import app_for

ALL = get_command(app_for())


@pytest.mark.parametrize("name", ["status", "continue", "memory"])
def test_only_the_named_command_or_group_is_built(name):
    built = get_command(app_for([name, "goal", "--json"]))
    assert list(built.commands) == [name]
    assert built.commands[name].help == ALL.commands[name].help
    assert [each.name for each in built.params] == [each.name for each in ALL.params]


@pytest.mark.parametrize("arguments", [[], ["--help"], ["stauts"], ["--help", "status"]])
def test_help_and_suggestions_get_every_command(arguments):
    app_for(["status"])
    assert get_command(app_for(arguments)).commands.keys() == ALL.commands.keys()
