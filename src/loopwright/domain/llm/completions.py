"""The outcomes of a model call, and what each means for the agent."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from loopwright.domain.agent.schema import TurnResult
from loopwright.domain.common.text import one_line
from loopwright.domain.llm.access import URL_VARIABLES
from loopwright.domain.llm.models import ModelInfo, Usage
from loopwright.domain.llm.transcripts import Block, Preamble, search_is_pending, summarise_call, tool_calls
from loopwright.domain.runs.control import WaitReason

NOT_ACCEPTED = "The credentials were not accepted"
NOT_WHOLE_JSON = "a tool's input is not whole JSON"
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
_SPEND_CAPS = ("enforced_spend_limit_reached", "contract_spend_limit_reached", "insufficient_quota")
_NO_MONEY = ("You have reached your specified", "Your credit balance is too low")
# Providers differ.
_TOO_LONG = re.compile(
    r"(prompt|input) is too long|exceed context limit|context[ _](length|size|window)|maximum model length",
    re.IGNORECASE,
)
_NO_RETENTION = ("data retention", "requires data sharing")
_WORKSPACE = re.compile(r"anthropic-workspace-id|^workspace \S+ not found|wrkspc_", re.IGNORECASE)
_THEN_RESTART = "Then run `loopwright up --restart`, and resume the run."
_CALLS_BADLY = "Check the server's chat template and its parser of tool calls, or choose a stronger model."
_NO_TOOLS = re.compile(r"support (tool|function)|tool.choice|--jinja", re.IGNORECASE)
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
    estimated: bool = False
    """Whether the server left out a count, so that `usage` holds a guess."""
    sent_back: list[Block] = field(default_factory=list)
    """If its structured answer is invalid, this tells the model so."""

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
    def is_overflow(self) -> bool:
        return self.status == 413 or (self.status in (400, 422, 500) and bool(_TOO_LONG.search(self.message)))

    @property
    def needs_retention(self) -> bool:
        return self.status in (400, 403) and any(sign in self.message.lower() for sign in _NO_RETENTION)


def check_the_way(call: ModelCall) -> str:
    info = call.info
    if info.base_url:
        return f'Check `base_url` and `api` in [models."{call.model}"], and the log of {info.server}.'
    variable = URL_VARIABLES[info.api or "anthropic"]
    return f"Check the base URL (such as {variable}), and any proxy on the way to it."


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
    if completion.sent_back:
        return TurnResult(kind="unfinished")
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
    is_models = why == NOT_WHOLE_JSON and call.info.is_elsewhere
    remedy = _CALLS_BADLY if is_models else check_the_way(call)
    return TurnResult(kind="malformed", reason=f"the reply was malformed ({why})", remedy=remedy)


def read_fault(
    fault: ApiFault, call: ModelCall, backoff: float, earlier_faults: int, answered_before: bool = False
) -> TurnResult:
    """`answered_before` says whether this endpoint has served the run, which shows it to be the right one."""
    status, text = fault.status, one_line(fault.message, 300).rstrip(".")
    if fault.needs_retention:
        reason = f"{call.model} needs data retention, which this account lacks ({text})."
        remedy = 'Turn it on for the account, or set `retention = "zero"`.'
        return TurnResult(kind="refusal", reason=f"{reason} {remedy}", fallback=call.info.fallback)
    if problem := account_problem(fault, call):
        return TurnResult(kind="held", hold=WaitReason(kind="account", reason=" ".join(problem)))
    is_elsewhere, entry = call.info.is_elsewhere, f'[models."{call.model}"]'
    if fault.is_overflow:
        hint = f" Give the server a larger context, and set `context` in {entry}." if is_elsewhere else ""
        return TurnResult(kind="overflow", reason=f"The request is too large for the model ({text}).{hint}")

    seconds = fault.retry_after or backoff * min(2**earlier_faults, _MOST_BACKOFF_FACTOR)
    busy, remedy = status is not None and (status in _OUTAGES or status >= 500), check_the_way(call)
    api = call.info.server if is_elsewhere else "the API"
    subject = api[0].upper() + api[1:]
    if fault.foreign and not busy:
        expected = "a model" if call.info.base_url else call.info.server
        reason = f"The answer did not come from {expected} ({text})."
        if answered_before:  # A proxy's page has come in between, and may go again.
            return TurnResult(kind="fault", reason=f"{reason} {remedy}", seconds=seconds, outage=True)
        return TurnResult(kind="fault", reason=reason, seconds=seconds, remedy=remedy)
    if not ((busy or status is None) if fault.should_retry is None else fault.should_retry):
        reason = f"{subject} rejected the request ({status}: {text})."
        return TurnResult(kind="rejected", reason=f"{reason} {_after_rejection(fault, call)}".strip())
    what = {
        None: f"The connection to {api} failed",
        429: f"Rate limited by {api}" if is_elsewhere else "Rate limited",
        529: f"{subject} is overloaded",
    }
    outage = status in _OUTAGES or (status is None and not fault.reached)
    # A small server answers 500 to a request that it will never take, such as one that its template refuses.
    may_last = fault.reached or bool(call.info.base_url)
    may_be_off = outage and status is None and call.info.base_url and not answered_before
    hint = f" Start it, or check `base_url` in {entry}." if may_be_off else ""
    return TurnResult(
        kind="fault",
        reason=f"{what.get(status, f'{subject} answered {status}')} ({text}).{hint}",
        seconds=seconds,
        outage=outage,
        remedy=remedy if may_last and not outage else "",
    )


def _after_rejection(fault: ApiFault, call: ModelCall) -> str:
    status = fault.status
    if call.info.is_elsewhere and _NO_TOOLS.search(fault.message):
        return "Choose a model that can call tools, and start its server with them turned on."
    if call.info.is_elsewhere:
        fields = "`base_url`, `api` and `id`" if status in (403, 404) else "`max_output` and the capabilities"
        return f'Check {fields} in [models."{call.model}"].'
    if status in (403, 404):
        may_use = f"the account may use {call.model}"
        return f"Check the base URL and that {may_use}, or choose another model in `tiers`."
    return ""


class AccountProblem(NamedTuple):
    """A fault that only the account's owner can mend."""

    cause: str
    remedy: str
    then: str = _THEN_RESTART


def account_problem(fault: ApiFault, call: ModelCall) -> AccountProblem | None:
    status, text = fault.status, one_line(fault.message, 300).rstrip(".")
    is_claudes = call.info.uses_claude_account
    if status == 401 and not is_claudes:
        names = " and ".join(call.info.secret_variables())
        remedy = f"Export a valid {names}." if names else f'Set `api_key_env` in [models."{call.model}"].'
        then = _THEN_RESTART if names else "Then cancel the run, and start another."
        return AccountProblem(f"{NOT_ACCEPTED} for {call.info.server} ({text}).", remedy, then)
    if status == 401:
        return AccountProblem(f"{NOT_ACCEPTED} ({text}).", "Put the key, the sign-in or the base URL right.")
    if status == 402 or fault.error_code in _SPEND_CAPS or text.startswith(_NO_MONEY):
        account = "The account" if is_claudes else f"The account for {call.model}"
        cause = f"{account} cannot spend more ({text})."
        return AccountProblem(cause, "Raise its limit.", "Then resume the run.")
    if is_claudes and status in (400, 403, 404) and _WORKSPACE.search(text):
        remedy = "Set `workspace_id` in config.toml to the id of a workspace that the key may use."
        return AccountProblem(f"{NOT_ACCEPTED} ({text}).", remedy)
    return None
