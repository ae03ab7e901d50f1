"""`loopwright memory` and `loopwright skill`."""

from loopwright.cli.flags import Commands
from loopwright.features.memory.cli import memory, skills

COMMANDS: Commands = {"What runs have learned": [memory.app, skills.app]}
