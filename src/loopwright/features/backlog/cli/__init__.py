"""The commands of backlogs."""

from loopwright.cli.flags import Commands
from loopwright.features.backlog.cli.commands import add_task, backlog

COMMANDS: Commands = {"Start here": [backlog], "Control a run": [add_task]}
