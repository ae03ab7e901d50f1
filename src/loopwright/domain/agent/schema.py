"""The activities of an agent's turn, and their payloads."""

from collections.abc import Mapping
from typing import Literal

from pydantic import JsonValue

from loopwright.domain.common.base import CompactRecord, Record, Ref
from loopwright.domain.common.names import Activity
from loopwright.domain.llm.routing import Route
from loopwright.domain.runs.context import Run
from loopwright.domain.runs.control import WaitReason, WaitResult
from loopwright.domain.runs.options import RoleName
from loopwright.domain.runs.status import Ending
from loopwright.domain.workspace.environment import Workspace

Stop = Literal[
    "done", "blocked", "turn_limit", "looping", "garbled", "unusable", "out_of_budget", "refused", "error"
]
"""Only a run that 0.1.0 began can stop as `garbled`. It is tried again, as `unusable` is not."""


class AnswerInput(Record):
    run: str
    answer: Ref | None


class Prompt(Record):
    """A template and its values. An activity renders it, so that histories hold no prompt text."""

    template: str
    values: Mapping[str, JsonValue] = {}
    texts: dict[str, Ref | None] = {}
    evidence: Ref | None = None
    follows: str | None = None
    """A conversation whose last exchanges the template may quote."""


class Conversation(CompactRecord):
    key: str
    role: RoleName
    model: str
    persona: str = ""
    """The name of an agent file that adds to the role."""
    depth: int = 0
    """How many delegations lie above it."""
    fell_back: bool = False
    begun: bool = False
    full: bool = False
    follows: str | None = None
    """The conversation that this one takes over from."""
    summary: Ref | None = None
    steering: int = 0
    """How many of the user's steering messages it has seen."""


class Message(Record):
    """Prompts to add to a conversation. `source` keeps a retry from adding them twice."""

    run: Run
    conversation: Conversation
    source: str
    prompts: list[Prompt]


class Turn(CompactRecord):
    run: str
    root: str
    key: str
    conversation: Conversation
    scope: str
    faults: int = 0
    cuts: int = 0
    """How many replies were cut off since the last usable one."""
    waits: int = 0
    text_only: bool = False
    message: Message | None = None
    """The message to add before the model is asked."""


class OutsideTurn(Record):
    """One launch of an outside maker, which makes its own model calls and runs its own tools."""

    turn: Turn
    workspace: Workspace
    turns_left: int


class TurnResult(CompactRecord):
    """The outcome of a model call. The content stays in the store."""

    kind: Literal[
        "tools",
        "done",
        "unfinished",
        "cut",
        "malformed",
        "overflow",
        "refusal",
        "fault",
        "later",
        "held",
        "out_of_budget",
        "rejected",
    ]
    reason: str = ""
    position: int = 0
    calls: list[str] = []
    text: Ref | None = None
    full: bool = False
    steering: int | None = None
    fallback: str | None = None
    seconds: float = 0
    outage: bool = False
    hold: WaitReason | None = None
    remedy: str = ""
    """Set if an answer came and was of no use. A few in a row end the agent, with this advice."""
    turns: int = 0
    """An outside maker got this many replies. If it has left tool calls and `text`, it needs no results."""


class AgentResult(Record):
    stop: Stop
    reason: str = ""
    conversation: Conversation
    output: Ref | None = None
    submission: Ref | None = None

    def ending(self) -> Ending:
        """Return the ending of a run whose agent's answer is not verified."""
        match self.stop:
            case "done":
                reason = "The agent has answered. Nothing verified the answer."
                return Ending(status="completed", reason=reason)
            case "blocked" | "out_of_budget" | "refused" | "error":
                return Ending(status=self.stop, reason=self.reason)
            case "unusable":
                return Ending(status="error", reason=self.reason)
        return Ending(status="stalled", reason=f"The agent gave no answer: {self.reason}.")


class Delegation(Record):
    task: Ref
    model: str


class ToolCall(CompactRecord):
    key: str
    workspace: Workspace
    conversation: str
    role: RoleName
    persona: str = ""
    position: int
    index: int
    depth: int = 0
    decision: WaitResult | None = None
    delegated: AgentResult | None = None
    then: Turn | None = None
    """The turn to take at once if the result needs no decision. That saves one activity."""
    turns_left: int = 0
    """How many turns the worker may take, `then` included, before the workflow must be asked."""


class ToolResult(CompactRecord):
    fingerprint: str
    submission: Ref | None = None
    blocked: str | None = None
    question: str | None = None
    """A question for a person. The call has not run, and is repeated with the decision."""
    delegation: Delegation | None = None
    """A task for another agent. The call is repeated with that agent's result."""
    reply: TurnResult | None = None
    """The reply to the call's `then`, if that turn was taken."""
    later: list["ToolResult"] = []
    """The results of the calls that followed, and were done before the activity had to report."""

    @property
    def is_plain(self) -> bool:
        return not (self.submission or self.blocked or self.question or self.delegation)


CHECK_ANSWER = Activity[AnswerInput, str]("check_answer")
READ_ROUTE = Activity[Ref | None, Route]("read_route")
REPLY = Activity[Turn, TurnResult]("reply")
RUN_OUTSIDE_MAKER = Activity[OutsideTurn, TurnResult]("run_outside_maker")
USE_TOOL = Activity[ToolCall, ToolResult]("use_tool")
