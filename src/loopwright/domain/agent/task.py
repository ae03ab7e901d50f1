"""An agent's task, and what it does about each reply."""

from loopwright.domain.agent.roles import ROLES
from loopwright.domain.agent.schema import (
    AgentResult,
    Conversation,
    Delegation,
    Message,
    Prompt,
    Stop,
    ToolCall,
    ToolResult,
    Turn,
    TurnResult,
)
from loopwright.domain.common.base import Record, Ref
from loopwright.domain.common.text import digest
from loopwright.domain.runs.context import Run, RunContext
from loopwright.domain.runs.options import RoleName
from loopwright.domain.workspace.environment import Workspace

_MAX_REPEATS = 5
MAX_DISCARDS = 3
_MAX_BROKEN_CALLS = 5
_DELEGATE_TURNS = 30


class AgentTask(Record):
    """An agent's input, and its whole state: it continues as new with this object."""

    run: Run
    name: str
    conversation: Conversation
    workspace: Workspace
    opening: Prompt
    """The first prompt of the conversation, and of each one that takes over from it."""
    message: Prompt | None = None
    max_turns: int
    steps: int = 0
    turns: int = 0
    faults: int = 0
    waits: int = 0
    discards: int = 0
    cuts: int = 0
    repeats: int = 0
    briefed: bool = False
    summarising: bool = False
    handed_over_at: int | None = None
    last_results: str = ""
    submission: Ref | None = None
    closing_words: Ref | None = None

    @classmethod
    def new(
        cls, context: RunContext, name: str, role: RoleName, workspace: Workspace, opening: Prompt
    ) -> "AgentTask":
        """Make a task with a new conversation, on the role's tier."""
        run, model = context.run, context.tiers[ROLES[role].tier]
        return cls(
            run=run,
            name=name,
            conversation=Conversation(key=f"{run.key}/{name}", role=role, model=model),
            workspace=workspace,
            opening=opening,
            max_turns=context.limits.max_turns,
        )

    @property
    def is_outside(self) -> bool:
        return self.conversation.role == "maker" and bool(self.run.maker)

    def next_key(self) -> str:
        """Name the next effect. The count is workflow state, so a replay gives the same name."""
        self.steps += 1
        return f"{self.run.key}/{self.name}/{self.steps}"

    def next_message(self) -> Message | None:
        """Return any prompts due before the next turn. A handover repeats the goal, as a summary may not."""
        conversation, prompts = self.conversation, []
        if not conversation.begun:
            prompts.append(self.opening)
        if not conversation.begun and conversation.follows:
            texts = {"summary": conversation.summary}
            prompts.append(Prompt(template="handover", texts=texts, follows=conversation.follows))
        if self.message and not (conversation.begun and self.briefed):
            prompts.append(self.message)
        if conversation.full and not self.summarising:
            prompts.append(Prompt(template="summarise"))
        conversation.begun, self.briefed, self.summarising = True, True, conversation.full
        if not prompts:
            return None
        return Message(run=self.run, conversation=conversation, source=self.next_key(), prompts=prompts)

    def next_turn(self) -> Turn:
        return Turn(
            run=self.run.key,
            root=self.run.root_key,
            key=self.next_key(),
            conversation=self.conversation,
            scope=self.workspace.key,
            faults=self.faults,
            cuts=self.cuts,
            waits=self.waits,
            text_only=self.summarising,
        )

    def next_call(self, reply: TurnResult, index: int) -> ToolCall:
        return ToolCall(
            key=self.next_key(),
            workspace=self.workspace,
            conversation=self.conversation.key,
            role=self.conversation.role,
            persona=self.conversation.persona,
            position=reply.position,
            index=index,
            depth=self.conversation.depth,
        )

    def goes_on_after(self, results: list[ToolResult]) -> bool:
        """Return whether a turn is sure to follow, provided that the last result is plain too."""
        if self.is_outside:
            return False
        within_limits = self.turns < self.max_turns and self.repeats < _MAX_REPEATS - 1
        return within_limits and not self.conversation.full and all(result.is_plain for result in results)

    @property
    def turns_ahead(self) -> int:
        """Return how many turns the worker may take unasked. Near a loop, each result needs a decision."""
        return self.max_turns - self.turns if self.repeats < _MAX_REPEATS - 2 else 0

    def delegate(self, delegation: Delegation) -> "AgentTask":
        """Make the task of a delegate, which works in this agent's files while this agent waits."""
        name, depth = f"{self.name}-delegate-{self.steps}", self.conversation.depth + 1
        key, model = f"{self.run.key}/{name}", delegation.model
        return AgentTask(
            run=self.run,
            name=name,
            conversation=Conversation(key=key, role="assistant", model=model, depth=depth),
            workspace=self.workspace,
            opening=Prompt(template="delegated", texts={"task": delegation.task}),
            max_turns=min(self.max_turns, _DELEGATE_TURNS),
        )

    def end(self, stop: Stop, reason: str = "", output: Ref | None = None) -> AgentResult:
        return AgentResult(
            stop=stop,
            reason=reason,
            conversation=self.conversation,
            output=output,
            submission=self.submission,
        )

    def after_reply(self, reply: TurnResult) -> AgentResult | None:
        """Update the state from a reply. Return None if the agent goes on."""
        if self.summarising and reply.kind not in ("held", "later", "fault", "refusal"):
            self._start_afresh(reply.text)
            return None
        if reply.steering is not None:
            self.conversation.steering = reply.steering
        role, self.waits = ROLES[self.conversation.role], self.waits + 1 if reply.kind == "later" else 0
        self.turns, self.closing_words = self.turns + reply.turns, reply.text
        match reply.kind:
            case "tools" | "done" | "unfinished":
                self.turns += not reply.turns
                self.faults, self.discards, self.cuts = 0, 0, 0
                self.conversation.full = reply.full
                return self.end("done", reply.reason, reply.text) if reply.kind == "done" else None
            case "cut" | "malformed":
                self.discards, self.cuts = self.discards + 1, self.cuts + (reply.kind == "cut")
                # A cut reply is the dearest there is, and a finished run can do without its last steps.
                if reply.kind == "cut" and reply.remedy and not role.patient:
                    return self.end("unusable", f"The {self.conversation.role} gave up: {reply.reason}.")
                if self.discards >= MAX_DISCARDS:
                    return self._give_up(reply) if reply.remedy else self.end("garbled", reply.reason)
            case "overflow":
                if self.handed_over_at == self.turns:
                    return self.end("error", reply.reason)
                self._start_afresh(None)
            case "refusal":
                if self.conversation.fell_back or not reply.fallback:
                    return self.end("refused", reply.reason)
                self.conversation.fell_back, self.conversation.model = True, reply.fallback
            case "fault":
                self.faults, self.discards = self.faults + 1, self.discards + bool(reply.remedy)
                if reply.remedy and self.discards >= _MAX_BROKEN_CALLS:
                    return self._give_up(reply)
                if role.max_faults and self.faults >= role.max_faults and not (reply.outage and role.patient):
                    return self.end("error", f"{reply.reason} {reply.remedy}".strip())
            case "held" if reply.hold and reply.hold.kind != "paused" and not role.patient:
                return self.end("blocked", reply.hold.reason)
            case "out_of_budget":
                return self.end("out_of_budget", reply.reason)
            case "rejected":
                return self.end("error", reply.reason)
        return None

    def after_tools(self, results: list[ToolResult]) -> AgentResult | None:
        submissions = [result.submission for result in results if result.submission]
        self.submission = submissions[-1] if submissions else self.submission
        if blocked := next((result.blocked for result in results if result.blocked), None):
            return self.end("blocked", blocked)
        if submissions or self.closing_words:
            return self.end("done", output=self.closing_words)
        # The results count too, so that polling something that changes is not a loop.
        fingerprint = digest(*(result.fingerprint for result in results))
        self.repeats = self.repeats + 1 if fingerprint == self.last_results else 1
        self.last_results = fingerprint
        if self.repeats >= _MAX_REPEATS:
            return self.end("looping", f"it made the same call {_MAX_REPEATS} times with the same result")
        return None

    def _give_up(self, reply: TurnResult) -> AgentResult:
        count = f"The {self.conversation.role} got no usable reply in {self.discards} calls in a row"
        last = reply.reason[:1].lower() + reply.reason[1:].rstrip(".")
        return self.end("unusable", f"{count}: {last}. {reply.remedy}")

    def _start_afresh(self, summary: Ref | None) -> None:
        old = self.conversation
        kept = old.model_dump(include={"role", "model", "persona", "depth", "fell_back"})
        self.conversation = Conversation(key=self.next_key(), follows=old.key, summary=summary, **kept)
        self.summarising, self.handed_over_at, self.faults = False, self.turns, 0


def call_after(call: ToolCall, result: ToolResult, earlier: list[ToolResult]) -> ToolCall | None:
    """Return the call that the task is sure to make after this one, with the keys that it will give.

    `earlier` holds the results that the task has yet to see. A repeated one may be the start of a loop.
    """
    reply, turn = result.reply, call.then
    if not (call.turns_left and turn and reply and reply.kind == "tools" and reply.calls):
        return None
    if earlier and earlier[-1].fingerprint == result.fingerprint:
        return None
    key, turns_left, then = _key_after(turn.key), call.turns_left - 1, None
    if turns_left and len(reply.calls) == 1 and not reply.full:
        then = turn.model_copy(update={"key": _key_after(key), "faults": 0, "cuts": 0, "waits": 0})
    changes = {"key": key, "position": reply.position, "index": 0, "then": then, "turns_left": turns_left}
    return call.model_copy(update=changes)


def _key_after(key: str) -> str:
    agent, _, step = key.rpartition("/")
    return f"{agent}/{int(step) + 1}"
