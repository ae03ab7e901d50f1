"""What a script may ask for, what it gets back, and how its run ends."""

import ast
import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, model_validator

from loopwright.domain.agent.makers import MakerName
from loopwright.domain.common.base import Record, UserInput, parse
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import clip, one_line, plural, with_full_stop
from loopwright.domain.runs import requests
from loopwright.domain.runs.control import WaitResult
from loopwright.domain.runs.options import Count, Dollars, Tier
from loopwright.domain.runs.schema import ChildResult
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import Ending, RunStatus
from loopwright.domain.workspace.environment import CommandResult
from loopwright.features.scripting.schema import COMPLETED, CallResult

NO_ACCESS = "A script has no files, environment or network, and cannot sleep. Use run() or agent()."
_LONGEST_OUTPUT = 20_000

CheckMaker = Callable[[str], object]
"""This raises `LoopwrightError` unless the run can use the maker of that name."""

# A journal holds a digest of each call, so a call that names no maker must read as it did in 0.1.0.
_Maker = Annotated[MakerName | None, Field(exclude_if=lambda maker: maker is None)]


@dataclass(frozen=True)
class Program:
    source: str
    args: dict[str, Any]
    seed: str
    now: datetime
    most_calls: int
    seconds: float = 5.0
    """The limit on computing between two calls. The total limit is twelve times this."""
    check_maker: CheckMaker | None = None


class Call(UserInput):
    phase: str = ""
    on: str | None = None
    """The commit that the call starts from, judges or keeps."""


class AgentCall(Call):
    kind: Literal["agent"] = "agent"
    prompt: requests.Text
    role: Literal["assistant", "planner", "drafter"] = "assistant"
    agent: Annotated[str, Field(pattern=r"^[\w-]+$")] | None = None
    tier: Tier | None = None
    output_schema: dict[str, Any] | None = None
    isolated: bool = False
    maker: _Maker = None
    """With this, the agent has the maker's role."""

    @model_validator(mode="after")
    def _is_only_a_maker(self) -> Self:
        if self.maker and (self.role != "assistant" or self.agent or self.output_schema):
            raise ValueError("A `maker` takes no `role`, `agent` or `schema`. Leave one or the other out")
        return self


class _Judged(Call):
    checks: Annotated[list[requests.Text], Field(max_length=requests.MOST_CHECKS)] | None = None
    rubric: requests.Text | None = None


class GoalCall(_Judged):
    kind: Literal["goal"] = "goal"
    goal: requests.Text
    tier: Tier | None = None
    max_iterations: Count | None = None
    budget: Annotated[Dollars | None, Field(exclude_if=lambda budget: budget is None)] = None
    """Left out unless it is given, so that the trace of a script that is under way stays the same."""
    branch: bool = True
    maker: _Maker = None


class VerifyCall(_Judged):
    kind: Literal["verify"] = "verify"
    goal: requests.Text | None = None


class RunCall(Call):
    kind: Literal["run"] = "run"
    command: requests.Text


class ApproveCall(Call):
    kind: Literal["approve"] = "approve"
    question: requests.Text


class KeepCall(Call):
    kind: Literal["keep"] = "keep"
    on: str


class DistillCall(Call):
    kind: Literal["distill"] = "distill"


AnyCall = AgentCall | GoalCall | VerifyCall | RunCall | ApproveCall | KeepCall | DistillCall
_CALLS = {call.model_fields["kind"].default: call for call in get_args(AnyCall)}


class ScriptEnding(Record):
    ending: Ending
    output: Any = None
    child: ChildResult | None = None


def read_call(kind: str, fields: dict[str, Any], commits: set[str]) -> AnyCall:
    """Validate a call. A script may name only commits that its own calls returned."""
    call: AnyCall = parse(_CALLS[kind], **{name: v for name, v in fields.items() if v is not None})
    if call.on is not None and call.on not in commits:
        raise LoopwrightError("`on` takes a result that has a commit, such as a goal's.")
    call.phase = one_line(call.phase, 60)
    return call


def child_request(call: AnyCall, spec: Spec) -> requests.RunInput | None:
    """A goal that names no checks takes the run's. A verification always includes the run's."""
    ours = {"kind", "phase", "on", "branch", "budget", "prompt", "rubric"}
    fields = call.model_dump(exclude=ours, exclude_none=True)
    fields |= {"repo": spec.site.repo, "context": spec.request.context}
    if isinstance(call, AgentCall):
        return requests.AgentRequest(goal=call.prompt, **fields | ({"role": "maker"} if call.maker else {}))
    if isinstance(call, GoalCall | VerifyCall):
        kind = requests.GoalRequest if isinstance(call, GoalCall) else requests.VerifyRequest
        rubric = call.rubric or spec.request.rubric_text
        if kind is requests.VerifyRequest:
            fields["checks"] = list(dict.fromkeys([*spec.options.checks, *fields.get("checks", [])]))
        return kind(**{"checks": spec.options.checks, "rubric_text": rubric} | fields)
    return None


def child_result(call: AnyCall, ended: CallResult, child: RunStatus, base: str) -> CallResult:
    unmet = [criterion for criterion in child.criteria if criterion.met is False]
    gaps = [f"{criterion.text}: {clip(criterion.evidence, 1000)}" for criterion in unmet]
    result = ended.model_copy(update={"answer": child.answer, "gaps": gaps})
    if result.ok:
        result.commit = result.commit or call.on or base
    if isinstance(call, AgentCall) and result.ok:
        if call.output_schema or call.role != "assistant":
            result.answer = json.loads(child.answer or "null")
        elif not (child.answer or call.isolated):
            result.status, result.reason = "error", "The agent gave no answer."
    return result


def command_result(ended: CallResult, command: CommandResult) -> CallResult:
    result = ended.model_copy(update={"exit_code": command.exit_code})
    result.output = clip(command.output, _LONGEST_OUTPUT)
    if command.timed_out:
        result.status, result.reason = "timed_out", "The command ran out of time."
    elif command.lacked_room:
        result.status, result.reason = "error", "The command was stopped, because the disk is nearly full."
    elif command.exit_code:
        result.status, result.reason = "error", f"The command exited with {command.exit_code}."
    return result


def finished(output: Any, last: CallResult | None) -> ScriptEnding:
    """`last` is the harness's own copy of the result that the script ended on, if it ended on one."""
    if last is None:
        return ScriptEnding(ending=COMPLETED, output=output)
    ending = Ending(status=last.status, reason=last.reason or COMPLETED.reason)
    child = ChildResult(**last.model_dump()) if last.key else None
    return ScriptEnding(ending=ending, output=output, child=child)


def with_failures(
    completed: Ending, calls: list[AnyCall], results: dict[int, CallResult], looked_at: dict[int, bool]
) -> Ending:
    """Fail a script that ran to its end, if it got nothing done or passed over a failure.

    `looked_at` has the failed calls whose result it used, each with whether it decided something by it.
    """
    if unsettled := len(calls) - len(results):
        reason = f"The script ended before {plural(unsettled, 'call')} had finished. Put `await` before each."
        return Ending(status="error", reason=reason)
    failures = [results[number] for number in sorted(results) if not results[number].ok]
    work = [each for each in results.values() if calls[each.call].kind in ("agent", "goal", "verify")]
    commands = [each for each in results.values() if calls[each.call].kind == "run"]
    if any(each.ok for each in work or commands):
        why = "The script never looked at the result of a call that failed."
        fatal = [each for each in failures if each.call not in looked_at]
    else:
        why = f"No {'agent, goal or verification' if work else 'call'} of the script succeeded."
        # A command whose exit status decided something was a probe, and gave its answer.
        probes = [each.call for each in commands if each.status == "error" and looked_at.get(each.call)]
        fatal = [each for each in failures if each.call not in probes]
    if fatal:
        first = fatal[0]
        what = f"Call {first.call + 1}, {calls[first.call].kind}(), ended as {first.status}."
        return Ending(status=first.status, reason=f"{why} {what} {first.reason}".strip())
    count = f" {len(failures)} of {plural(len(calls), 'call')} failed, which it handled." if failures else ""
    return Ending(status="completed", reason=completed.reason + count)


def answered(waited: WaitResult) -> Ending:
    if waited.answer == "approved":
        return Ending(status="completed", reason=waited.note or "A person approved it.")
    if waited.answer == "rejected":
        return Ending(status="rejected", reason=waited.note or "A person rejected it.")
    return Ending(status="blocked", reason="Nobody answered in time.")


def description_of(source: str) -> str:
    try:
        return ast.get_docstring(ast.parse(source)) or ""
    except (SyntaxError, ValueError):
        return "This is not valid Python."


def failed(reason: str) -> ScriptEnding:
    return ScriptEnding(ending=Ending(status="error", reason=with_full_stop(clip(reason, 2000))))


def most_calls(max_agents: int) -> int:
    """A call that fails at once costs nothing, so the budget alone would not end a loop of them."""
    return 2 * max_agents + 100


def read_arguments(pairs: list[str]) -> dict[str, Any]:
    """A value that is JSON is read as JSON, and any other as text."""

    def refuse(constant: str) -> None:
        raise ValueError(constant)

    arguments = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not (name and equals):
            raise LoopwrightError(f"--arg takes NAME=VALUE, not {pair!r:.80}.")
        try:
            arguments[name] = json.loads(value, parse_constant=refuse)
        except (ValueError, RecursionError):
            arguments[name] = value
    return arguments
