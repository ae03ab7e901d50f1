"""`loopwright routine` and `loopwright serve`."""

from loopwright.cli.flags import Commands
from loopwright.features.routines.cli import routine, serve

COMMANDS: Commands = {"Start a run": [routine.app], "This machine": [serve.serve]}
