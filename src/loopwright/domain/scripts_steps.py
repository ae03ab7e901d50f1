"""What passes between the `Script` workflow and its activities. None of it is a prompt or an answer."""

from datetime import datetime
from typing import Literal

from pydantic.json_schema import SkipJsonSchema

from loopwright.domain.base import Model, Ref
from loopwright.domain.requests import ScriptRequest
from loopwright.domain.runs import RunState
from loopwright.domain.status import Ending
from loopwright.domain.tickets import Outcome


class Order(Model):
    """One call, for the workflow to carry out."""

    call: int
    kind: Literal["agent", "goal", "verify", "run", "approve", "keep", "distill"]
    commit: str
    phase: str = ""
    request: Ref = ""
    question: str = ""
    publish: bool = False

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.call + 1}"


class Done(Model):
    call: int
    ending: Ending | None = None
    child: Outcome | None = None
    command: Ref | None = None
    branch: str | None = None


class Cursor(Model):
    """How far a script has come. With the journal, that is all its state."""

    run: str
    script: Ref
    started: datetime
    step: int = 0
    taken: int = 0
    """The calls that have been handed to the workflow."""
    done: list[Done] = []
    """Those that have ended since the last step."""
    phases: list[str] = []


class Advance(Model):
    cursor: Cursor
    room: int


class Advanced(Model):
    orders: list[Order] = []
    ending: Ending | None = None
    product: Ref | None = None
    child: Outcome | None = None
    """The child whose result the script ended on."""


class Writing(Model):
    run: str
    writer: str | None = None
    """The key of the scripter's run, once there has been one."""


class Draft(Model):
    """Either a script that is fit to run, or the request that asks for one."""

    script: Ref | None = None
    request: Ref = ""
    problem: str = ""


class Carried(Model):
    state: RunState
    cursor: Cursor


class ScriptInput(ScriptRequest):
    """The `Script` workflow's input. It needs `repo`, and `script` or `task`."""

    carried: SkipJsonSchema[Carried | None] = None
    """Set by the workflow itself when it continues as new."""
