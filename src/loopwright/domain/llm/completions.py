"""The outcomes of a model call, and what each means for the agent."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from loopwright.domain.agent.schema import TurnResult
from loopwright.domain.agent.tools import summarise_call
from loopwright.domain.common.text import one_line
from loopwright.domain.llm.models import ModelInfo, Usage
from loopwright.domain.llm.transcripts import Block, Preamble, tool_calls
from loopwright.domain.runs.control import WaitReason

_BILLED_BEFORE_OUTPUT = ("bio", "frontier_llm", "reasoning_extraction")
_SPEND_CAPS = ("enforced_spend_limit_reached", "contract_spend_limit_reached")
_NO_MONEY = ("You have reached your specified", "Your credit balance is too low")
_TOO_LONG = ("prompt is too long", "input is too long", "exceed context limit")  # Providers differ.
_OUTAGES = (408, 409, 429, 502, 503, 504, 529)
_MOST_BACKOFF_FACTOR = 64


@dataclass(frozen=True)
class ModelCall:
    model: str
    info: ModelInfo
    effort: str
    max_tokens: int
    preamble: Preamble
    messages: list[dict[str, Any]]
    on_start: Callable[[], None] = lambda: None


@dataclass(frozen=True)
class Completion:
    content: list[Block]
    stop_reason: str
    usage: Usage
    category: str | None = None

    @property
    def billed(self) -> Usage:
        refused = self.stop_reason == "refusal" and not self.content
        return Usage() if refused and self.category not in _BILLED_BEFORE_OUTPUT else self.usage


@dataclass(frozen=True)
class ApiFault:
    message: str
    status: int | None = None
    """None when no answer came, or the stream broke."""
    error_code: str | None = None
    retry_after: float | None = None
    should_retry: bool | None = None
    reached: bool = False
    """Whether the model may have begun to work, and so to bill."""
    seen: Usage | None = None


def read_completion(completion: Completion, call: ModelCall) -> TurnResult:
    match completion.stop_reason:
        case "tool_use" if calls := tool_calls(completion.content):
            return TurnResult(kind="tools", calls=[summarise_call(c["name"], c["input"]) for c in calls])
        case "end_turn" | "stop_sequence" | "tool_use":
            return TurnResult(kind="done")
        case "pause_turn":
            return TurnResult(kind="unfinished")
        case "max_tokens":
            reason = f"the reply was cut off at {call.max_tokens:,} tokens"
            return TurnResult(kind="cut", reason=reason, max_tokens=call.max_tokens)
        case "model_context_window_exceeded":
            return TurnResult(kind="overflow", reason=f"The prompt does not fit the context of {call.model}.")
        case "refusal":
            reason = f"{call.model} refused (category: {completion.category or 'none given'})."
            return TurnResult(kind="refusal", reason=reason, fallback=call.info.fallback)
    return TurnResult(kind="malformed", reason=f"the reply was unusable ({one_line(completion.stop_reason)})")


def read_fault(fault: ApiFault, backoff: float, earlier_faults: int) -> TurnResult:
    status, text = fault.status, one_line(fault.message, 300).rstrip(".")
    if status == 401:
        remedy = "Put the key or sign-in right, run `loopwright up --restart`, then resume the run."
        return _held(f"The credentials were not accepted ({text}). {remedy}")
    if status == 402 or fault.error_code in _SPEND_CAPS or text.startswith(_NO_MONEY):
        return _held(f"The account cannot spend more ({text}). Raise its limit, then resume the run.")
    if status == 413 or (status == 400 and any(sign in text.lower() for sign in _TOO_LONG)):
        return TurnResult(kind="overflow", reason=f"The request is too large for the model ({text}).")

    transient = status is None or status in _OUTAGES or status >= 500
    if not (transient if fault.should_retry is None else fault.should_retry):
        return TurnResult(kind="rejected", reason=f"The API rejected the request ({status}: {text}).")
    what = {None: "The connection to the API failed", 429: "Rate limited", 529: "The API is overloaded"}
    return TurnResult(
        kind="fault",
        reason=f"{what.get(status, f'The API answered {status}')} ({text}).",
        seconds=fault.retry_after or backoff * min(2**earlier_faults, _MOST_BACKOFF_FACTOR),
        outage=status in _OUTAGES or (status is None and not fault.reached),
    )


def _held(reason: str) -> TurnResult:
    return TurnResult(kind="held", hold=WaitReason(kind="account", reason=reason))
