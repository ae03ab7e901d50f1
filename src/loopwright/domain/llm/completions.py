"""The outcomes of a model call, and what each means for the agent."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from loopwright.domain.agent.schema import TurnResult
from loopwright.domain.agent.tools import summarise_call
from loopwright.domain.common.text import one_line
from loopwright.domain.llm.models import ModelInfo, Usage
from loopwright.domain.llm.transcripts import Block, Preamble, search_is_pending, tool_calls
from loopwright.domain.runs.control import WaitReason

NOT_ACCEPTED = "The credentials were not accepted"
CHECK_THE_WAY = "Check the base URL (such as ANTHROPIC_BASE_URL), and any proxy on the way to it."
ERROR_STATUS = {
    "overloaded_error": 529,
    "rate_limit_error": 429,
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "timeout_error": 504,
    # These are Bedrock's names for the first three.
    "serviceUnavailableException": 529,
    "throttlingException": 429,
    "validationException": 400,
}
"""An error within a stream has only a type, and stands for this status."""

_BILLED_BEFORE_OUTPUT = ("bio", "frontier_llm", "reasoning_extraction")
_SPEND_CAPS = ("enforced_spend_limit_reached", "contract_spend_limit_reached")
_NO_MONEY = ("You have reached your specified", "Your credit balance is too low")
_TOO_LONG = ("prompt is too long", "input is too long", "exceed context limit")  # Providers differ.
_NO_RETENTION = ("data retention", "requires data sharing")
_WORKSPACE = re.compile(r"anthropic-workspace-id|^workspace \S+ not found|wrkspc_", re.IGNORECASE)
_OUTAGES = (408, 409, 429, 502, 503, 504, 529)
_MOST_BACKOFF_FACTOR = 64
_FINISHED = ("end_turn", "stop_sequence")
_CALL_FIELDS: dict[str, type] = {"id": str, "name": str, "input": dict}
_FIELDS: dict[str, dict[str, type]] = {
    "text": {"text": str},
    "thinking": {"thinking": str},
    "tool_use": _CALL_FIELDS,
    "server_tool_use": _CALL_FIELDS,
}
_NO_MODEL = " Check the base URL and that the account may use {model}, or choose another model in `tiers`."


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
    defect: str = ""
    """Why the content cannot be acted on, although the stop reason says that it is whole."""
    region: str | None = None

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
    region: str | None = None
    foreign: bool = False
    """Whether something other than the API answered, such as a proxy or a sign-in page."""

    @property
    def needs_retention(self) -> bool:
        return self.status in (400, 403) and any(sign in self.message.lower() for sign in _NO_RETENTION)


def find_defect(content: list[Block], stop_reason: str, earlier: list[dict[str, Any]]) -> str:
    """Say why a reply could not be acted on or sent back, or return an empty string."""
    for block in content:
        fields = _FIELDS.get(str(block.get("type")), {"type": str})
        for name, kind in fields.items():
            if not isinstance(block.get(name), kind) or (name in ("id", "name") and not block[name]):
                return f"a {one_line(str(block.get('type')), 40)} block has no valid `{name}`"
    ids = [call["id"] for call in tool_calls(content)]
    used = {call["id"] for message in earlier for call in tool_calls(message["content"])} if ids else set()
    if len(set(ids) - used) < len(ids):
        return "two tool calls have the same id"
    if stop_reason == "tool_use" and not ids:
        return "it stopped to call a tool, but holds no call"
    if stop_reason in _FINISHED and (ids or search_is_pending(content)):
        return f"it calls a tool, but its stop reason is {stop_reason}"
    return ""


def read_completion(completion: Completion, call: ModelCall) -> TurnResult:
    match completion.stop_reason:
        case "max_tokens":
            reason = f"the reply was cut off at `max_tokens` ({call.max_tokens:,})"
            remedy = "Ask for less at a time, or lower `effort`."
            return TurnResult(kind="cut", reason=reason, remedy=remedy)
        case "model_context_window_exceeded":
            return TurnResult(kind="overflow", reason=f"The prompt does not fit the context of {call.model}.")
        case "refusal":
            reason = f"{call.model} refused (category: {completion.category or 'none given'})."
            return TurnResult(kind="refusal", reason=reason, fallback=call.info.fallback)
        case "tool_use" if not completion.defect and (calls := tool_calls(completion.content)):
            return TurnResult(kind="tools", calls=[summarise_call(c["name"], c["input"]) for c in calls])
        case stop_reason if stop_reason in _FINISHED and not completion.defect:
            return TurnResult(kind="done")
        case "pause_turn" if not completion.defect:
            return TurnResult(kind="unfinished")
    why = completion.defect or one_line(completion.stop_reason)
    return TurnResult(kind="malformed", reason=f"the reply was malformed ({why})", remedy=CHECK_THE_WAY)


def read_fault(
    fault: ApiFault, call: ModelCall, backoff: float, earlier_faults: int, answered_before: bool = False
) -> TurnResult:
    """`answered_before` says whether this endpoint has served the run, which shows it to be the right one."""
    status, text = fault.status, one_line(fault.message, 300).rstrip(".")
    if fault.needs_retention:
        reason = f"{call.model} needs data retention, which this account lacks ({text})."
        remedy = 'Turn it on for the account, or set `retention = "zero"`.'
        return TurnResult(kind="refusal", reason=f"{reason} {remedy}", fallback=call.info.fallback)
    if problem := account_problem(fault):
        return TurnResult(kind="held", hold=WaitReason(kind="account", reason=" ".join(problem)))
    if status == 413 or (status == 400 and any(sign in text.lower() for sign in _TOO_LONG)):
        return TurnResult(kind="overflow", reason=f"The request is too large for the model ({text}).")

    seconds = fault.retry_after or backoff * min(2**earlier_faults, _MOST_BACKOFF_FACTOR)
    busy = status is not None and (status in _OUTAGES or status >= 500)
    if fault.foreign and not busy:
        reason = f"The answer did not come from the Claude API ({text})."
        if answered_before:  # A proxy's page has come in between, and may go again.
            return TurnResult(kind="fault", reason=f"{reason} {CHECK_THE_WAY}", seconds=seconds, outage=True)
        return TurnResult(kind="fault", reason=reason, seconds=seconds, remedy=CHECK_THE_WAY)
    if not ((busy or status is None) if fault.should_retry is None else fault.should_retry):
        hint = _NO_MODEL.format(model=call.model) if status in (403, 404) else ""
        return TurnResult(kind="rejected", reason=f"The API rejected the request ({status}: {text}).{hint}")
    what = {None: "The connection to the API failed", 429: "Rate limited", 529: "The API is overloaded"}
    outage = status in _OUTAGES or (status is None and not fault.reached)
    return TurnResult(
        kind="fault",
        reason=f"{what.get(status, f'The API answered {status}')} ({text}).",
        seconds=seconds,
        outage=outage,
        remedy=CHECK_THE_WAY if fault.reached and not outage else "",
    )


class AccountProblem(NamedTuple):
    """A fault that only the account's owner can mend."""

    cause: str
    remedy: str
    then: str = "Then run `loopwright up --restart`, and resume the run."


def account_problem(fault: ApiFault) -> AccountProblem | None:
    status, text = fault.status, one_line(fault.message, 300).rstrip(".")
    if status == 401:
        return AccountProblem(f"{NOT_ACCEPTED} ({text}).", "Put the key, the sign-in or the base URL right.")
    if status == 402 or fault.error_code in _SPEND_CAPS or text.startswith(_NO_MONEY):
        cause = f"The account cannot spend more ({text})."
        return AccountProblem(cause, "Raise its limit.", "Then resume the run.")
    if status in (400, 403, 404) and _WORKSPACE.search(text):
        remedy = "Set `workspace_id` in config.toml to the id of a workspace that the key may use."
        return AccountProblem(f"{NOT_ACCEPTED} ({text}).", remedy)
    return None
