"""The agents that can take the maker's place, and the choice of one for a run."""

from typing import Annotated

from pydantic import Field

from loopwright.domain.common.base import UserInput
from loopwright.domain.llm.models import Wire

BUILT_IN = "built-in"

MakerName = Annotated[str, Field(pattern=r"^\w[\w.-]{0,39}$")]
_Command = Annotated[str, Field(pattern=r"^[^\x00]*[^\s\x00][^\x00]*$")]


class Maker(UserInput):
    """An outside agent: one table of the makers file, or of the owner's settings."""

    command: _Command
    """This shell command starts a conversation. It gets the prompt on standard input."""
    resume: _Command | None = None
    """This one goes on with the conversation that `command` began. It gets only what is new."""
    model: str | None = None
    """It works with this model, unless the run names one."""
    wires: list[Wire] = []
    """It can call a model only in these ways. With none listed, no model is ruled out."""
    install: str = ""
    """This command installs it, and is shown if it is missing."""
