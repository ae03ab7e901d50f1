"""Spans for workflows and activities, and the header that joins them.

Temporal's own interceptors would make a span of each execution, so a long agent would nest deeper with
each continue-as-new. Here a workflow is one span however often it continues: its id comes from its first
execution, its start travels in the header, and it is sent at its end, which a replay never sends again.
"""

import asyncio
import json
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NoReturn

from temporalio import activity, worker, workflow
from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadConverter
from temporalio.exceptions import FailureError

from loopwright.domain.agent.schema import AgentResult
from loopwright.domain.agent.task import AgentTask
from loopwright.domain.common.text import digest
from loopwright.domain.runs.requests import RunInput, id_words
from loopwright.domain.runs.status import RunStatus
from loopwright.domain.verify.schema import VerifyTask
from loopwright.domain.verify.verdicts import Verdict
from loopwright.features.routines.schema.firings import FiringInput, FiringResult
from loopwright.telemetry import genai, spans
from loopwright.telemetry.context import HEADER, TraceContext, current, parse_traceparent
from loopwright.telemetry.logs import run_of
from loopwright.telemetry.spans import Span

# The first two have spans for their model and tool calls, which outlive an attempt. The last is noise.
_NO_SPAN = ("reply", "use_tool", "record")


class Tracing(worker.Interceptor):
    def intercept_activity(self, next: worker.ActivityInboundInterceptor) -> "_Activity":
        return _Activity(next)

    def workflow_interceptor_class(self, input: worker.WorkflowInterceptorClassInput) -> type["_Workflow"]:
        return _Workflow


class _Activity(worker.ActivityInboundInterceptor):
    async def execute_activity(self, input: worker.ExecuteActivityInput) -> Any:
        assert spans.sink
        info = activity.info()
        name = info.activity_type.removeprefix("loopwright.")
        waited = (info.started_time - info.current_attempt_scheduled_time).total_seconds()
        spans.sink.measure("loopwright.queue.delay", max(waited, 0), {"loopwright.task": name})
        current.set(_context_in(_read_header(input.headers)))  # Each attempt has its own task.
        if name in _NO_SPAN:
            return await super().execute_activity(input)
        with spans.timed(name, {"temporal.activity.attempt": info.attempt}):
            return await super().execute_activity(input)


class _Workflow(worker.WorkflowInboundInterceptor):
    def init(self, outbound: worker.WorkflowOutboundInterceptor) -> None:
        self._outbound = _TracingOutbound(outbound)
        super().init(self._outbound)

    async def execute_workflow(self, input: worker.ExecuteWorkflowInput) -> Any:
        request = input.args[0] if input.args else None
        with workflow.unsafe.sandbox_unrestricted():
            span = self._outbound.span = _begin(request, _read_header(input.headers))
        try:
            result = await super().execute_workflow(input)
        except (FailureError, asyncio.CancelledError) as error:  # Any other error fails only this task.
            span.error = spans.error_type(error)
            _end(span, request, None)
            raise
        _end(span, request, result)
        return result


class _TracingOutbound(worker.WorkflowOutboundInterceptor):
    span: Span

    def start_activity(self, input: worker.StartActivityInput) -> workflow.ActivityHandle[Any]:
        input.headers = {**input.headers, HEADER: _header(self.span.context)}
        return super().start_activity(input)

    async def start_child_workflow(
        self, input: worker.StartChildWorkflowInput
    ) -> workflow.ChildWorkflowHandle[Any, Any]:
        input.headers = {**input.headers, HEADER: _header(self.span.context)}
        return await super().start_child_workflow(input)

    def continue_as_new(self, input: worker.ContinueAsNewInput) -> NoReturn:
        header = _header(self.span.parent, run=self.span.context.run, began=str(self.span.start))
        input.headers = {**input.headers, HEADER: header}
        super().continue_as_new(input)


def _begin(request: object, header: dict[str, str]) -> Span:
    assert spans.sink
    info, parent = workflow.info(), _context_in(header)
    first, accepted = info.first_execution_run_id, _nanos(info.workflow_start_time)
    trace = parent.trace if parent else int(digest(first, "trace", length=32), 16)
    run = _public_id(info.workflow_id, request) or header.get("run", "")
    context = TraceContext(trace, int(digest(first, "workflow"), 16), spans.sink.samples(parent, trace), run)

    caller = context._replace(span=int(digest(info.run_id, "caller"), 16))
    if is_new := not workflow.unsafe.is_replaying() and spans.sink.claim(caller):
        waited = (info.start_time - info.workflow_start_time).total_seconds()
        spans.sink.measure("loopwright.queue.delay", max(waited, 0), {"loopwright.task": info.workflow_type})
    if name := header.get("caller"):
        if is_new:
            since = _time_in(header, "since") or accepted
            kind: spans.Kind = "SERVER" if name.startswith("POST ") else "INTERNAL"
            spans.sink.send(Span(name, caller, parent, since, accepted, kind=kind))
        parent = caller

    name, attributes = _named(info.workflow_type, request)
    began = _time_in(header, "began") or accepted
    return Span(name, context, parent, began, attributes=attributes | {"temporal.run_id": first})


def _named(kind: str, request: object) -> tuple[str, dict[str, str]]:
    if isinstance(request, AgentTask):
        conversation = request.conversation
        attributes = genai.agent(conversation, "invoke_agent") | {"gen_ai.conversation.id": conversation.key}
        return f"invoke_agent {conversation.role}", attributes
    attributes = {"gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": kind}
    if isinstance(request, FiringInput):
        attributes["loopwright.routine"] = request.routine
    return f"invoke_workflow {kind}", attributes


def _end(span: Span, request: object, result: object) -> None:
    assert spans.sink
    if workflow.unsafe.is_replaying():  # This is also true while a worker evicts the workflow.
        return
    with workflow.unsafe.sandbox_unrestricted():
        if not spans.sink.claim(span.context):
            return
        outcome = _outcome(request, result)
        span.attributes |= outcome
        span.end = _nanos(workflow.now())
        if outcome.get("loopwright.status") == "error":
            span.error = "error"
        if isinstance(result, RunStatus):
            span.attributes["loopwright.iterations"] = result.iterations
            if outcome["loopwright.run.root"]:  # Cost is recorded for the whole tree.
                span.attributes["loopwright.cost_usd"] = result.cost_usd
            spans.sink.measure("loopwright.runs", 1, outcome)
        elif isinstance(result, Verdict):
            spans.sink.measure("loopwright.verdicts", 1, outcome)
        spans.sink.send(span)


def _outcome(request: object, result: object) -> dict[str, Any]:
    """These attributes have few values, so metrics can carry them too."""
    match result:
        case RunStatus():
            return {
                "loopwright.status": result.status,
                "loopwright.run.kind": result.kind,
                "loopwright.run.root": run_of(workflow.info().workflow_id) == workflow.info().workflow_id,
            }
        case Verdict() if isinstance(request, VerifyTask):
            return {"loopwright.verdict": result.outcome, "loopwright.baseline": request.baseline}
        case AgentResult():
            return {"loopwright.status": result.stop}
        case FiringResult():
            return {"loopwright.status": result.ending.status}
    return {}


def _public_id(run_id: str, request: object) -> str:
    """A generated id begins with the goal's words, which are exported only if content is."""
    if not isinstance(request, RunInput):
        return ""
    made_up = re.fullmatch(rf"{re.escape(id_words(request.goal))}-([0-9a-f]{{6}})", run_id)
    return made_up[1] if made_up and not (spans.sink and spans.sink.content) else run_id


def _header(context: TraceContext | None, **more: str) -> Payload:
    header = {"traceparent": context.traceparent, "run": context.run} if context else {}
    return PayloadConverter.default.to_payload(header | more)


def _read_header(headers: Mapping[str, Payload]) -> dict[str, str]:
    """Anyone can start a workflow, with any header."""
    try:
        fields = json.loads(headers[HEADER].data)
        return {name: text for name, text in fields.items() if isinstance(text, str)}
    except (KeyError, ValueError, AttributeError):
        return {}


def _context_in(header: dict[str, str]) -> TraceContext | None:
    context = parse_traceparent(header.get("traceparent", ""))
    return context._replace(run=header.get("run", "")) if context else None


def _time_in(header: dict[str, str], name: str) -> int | None:
    return int(header[name]) if re.fullmatch("[0-9]{1,19}", header.get(name, "")) else None


def _nanos(moment: datetime) -> int:
    return round(moment.timestamp() * 1e6) * 1000
