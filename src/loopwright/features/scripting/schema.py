"""The `Script` workflow's inputs and activities. Prompts and answers stay out of its history."""

import json
from datetime import datetime
from typing import Any, Literal, Self, get_args

from pydantic import Field, JsonValue, model_validator
from pydantic.json_schema import SkipJsonSchema

from loopwright.domain.common.base import Record, Ref, UserInput
from loopwright.domain.common.names import Activity
from loopwright.domain.runs.context import RunState
from loopwright.domain.runs.options import Allowance
from loopwright.domain.runs.requests import RunInput, Text
from loopwright.domain.runs.schema import ChildResult, VerificationRefs
from loopwright.domain.runs.status import Ending, Failure, RunStatus, Success

COMPLETED = Ending(status="completed", reason="The script ran to its end.")


class ScriptRequest(RunInput):
    workflow = "Script"

    kind: Literal["script"] = "script"
    goal: Text = "Run a script"
    script: Text | None = None
    """The script's source code."""
    task: Text | None = None
    """What to have a script written for, in place of `script`."""
    approved: bool = False
    """Run the written script without asking."""
    args: dict[str, JsonValue] = {}

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.script is None) == (self.task is None):
            raise ValueError("Give a script or a task, and not both")
        return self


class CallResult(Record):
    """How a call went. The script sees an object with the same attributes."""

    call: int = 0
    status: Success | Failure
    reason: str = ""
    answer: Any = None
    key: str | None = None
    id: str | None = None
    commit: str | None = None
    branch: str | None = None
    gaps: list[str] = []
    exit_code: int | None = None
    output: str = ""

    @property
    def ok(self) -> bool:
        return self.status in get_args(Success)


class JournalEntry(Record):
    results: list[CallResult]
    trace: str


class ScriptOutput(Record):
    """A script and its output, as the store keeps them."""

    script: str
    output: Any = None

    def fill(self, status: RunStatus) -> None:
        status.script, status.output = self.script, self.output
        if status.step == "review":
            status.answer = self.script
        elif self.output is None or isinstance(self.output, str):
            status.answer = self.output
        else:
            status.answer = json.dumps(self.output, indent=2, ensure_ascii=False)


class PendingCall(Record):
    """One call, for the workflow to carry out."""

    call: int
    kind: Literal["agent", "goal", "verify", "run", "approve", "keep", "distill"]
    commit: str
    phase: str = ""
    request: Ref = ""
    question: str = ""
    publish: bool = False
    allowance: Allowance | None = None

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.call + 1}"


class FinishedCall(Record):
    call: int
    ending: Ending | None = None
    child: ChildResult | None = None
    command: Ref | None = None
    branch: str | None = None


class ScriptCursor(Record):
    """How far a script has come. With the journal, that is all its state."""

    run: str
    script: Ref
    started: datetime
    step: int = 0
    taken: int = 0
    """The number of calls handed to the workflow."""
    done: list[FinishedCall] = []
    """The calls that have ended since the last step."""
    phases: list[str] = []


class AdvanceInput(Record):
    cursor: ScriptCursor
    room: int


class AdvanceResult(Record):
    orders: list[PendingCall] = []
    ending: Ending | None = None
    product: Ref | None = None
    child: ChildResult | None = None
    """The child whose result the script ended on."""


class DraftInput(Record):
    run: str
    writer: str | None = None
    """The key of the scripter's run, once there has been one."""


class ScriptDraft(Record):
    """Either a script that is fit to run, or the request that asks for one."""

    script: Ref | None = None
    request: Ref = ""
    problem: str = ""


class ScriptContinuation(Record):
    state: RunState
    cursor: ScriptCursor


class ScriptInput(ScriptRequest):
    """The `Script` workflow's input. It needs `repo`, and `script` or `task`."""

    carried: SkipJsonSchema[ScriptContinuation | None] = Field(
        default=None, exclude_if=lambda carried: not carried
    )
    """Set by the workflow itself when it continues as new."""


class WrittenScript(UserInput):
    script: str


class ConfirmResultInput(Record):
    run: str
    child: str


DRAFT_SCRIPT = Activity[DraftInput, ScriptDraft]("draft_script")
ADVANCE_SCRIPT = Activity[AdvanceInput, AdvanceResult]("advance_script")
ASK_TO_CONFIRM = Activity[ConfirmResultInput, VerificationRefs | None]("ask_to_confirm")
DROP_SCRIPT = Activity[str, None]("drop_script")
