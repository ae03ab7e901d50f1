"""`loopwright eval`."""

from loopwright.cli.flags import Commands
from loopwright.features.evals.cli import evals

COMMANDS: Commands = {"What runs have learned": [evals.app]}
