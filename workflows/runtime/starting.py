"""The way into a run's workflow: input that does not fit, an unknown type, a refused start, and a reset."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeVar, cast, get_args, get_type_hints

from pydantic import BaseModel, GetCoreSchemaHandler, ValidationError
from temporalio import workflow
from temporalio.common import RawValue, SearchAttributeKey
from temporalio.exceptions import ApplicationError, FailureError

from loopwright.domain.common.base import explain
from loopwright.domain.common.markdown import literal
from loopwright.domain.common.text import one_line
from loopwright.domain.runs import schema
from loopwright.domain.runs.context import RESET, run_key
from loopwright.domain.runs.control import name_the_known
from loopwright.domain.runs.requests import RunInput, request_types
from loopwright.domain.runs.status import Ending, RunStatus
from loopwright.workflows.runtime.calls import INPUT_ERRORS, call
from loopwright.workflows.runtime.controls import ControlledWorkflow

_SCHEDULED_BY = SearchAttributeKey.for_keyword("TemporalScheduledById")

Run = TypeVar("Run", bound=Callable[[Any, Any], Coroutine[Any, Any, Any]])


def entry_point(method: Run) -> Run:
    """Use this in place of `workflow.run`. The method gets only input of the types that it names."""
    hints = get_type_hints(method)
    accepted = hints["request"]
    public = next(each for each in get_args(accepted) or [accepted] if issubclass(each, RunInput))

    async def run(self: ControlledWorkflow, request: Any = None) -> Any:
        info = workflow.info()
        if info.run_id != info.original_execution_run_id and workflow.patched("end-when-reset-to-the-start"):
            raise ApplicationError(RESET, type="Reset", non_retryable=True)
        if not isinstance(request, BaseModel):
            return await refuse_start(request, Ending(status="error", reason=_misfit(request, public)))
        self.is_a_part = not isinstance(request, RunInput)
        return await _unless_reset(self, method(self, request))

    functools.update_wrapper(run, method)
    run.__annotations__ = {"request": _or_plain_json(accepted), "return": hints["return"]}
    return cast(Run, workflow.run(run))


@workflow.defn(dynamic=True, failure_exception_types=INPUT_ERRORS)
class UnknownWorkflow:
    """Takes any type that is not ours, which Temporal would otherwise offer to the workers for ever."""

    @workflow.run
    async def run(self, arguments: Sequence[RawValue]) -> RunStatus:
        given, name = None, workflow.info().workflow_type
        with contextlib.suppress(Exception):  # The input only labels the record.
            given = workflow.payload_converter().from_payload(arguments[0].payload)
        known = sorted(each.workflow for each in request_types().values())
        reason = f"The workflow type is `{one_line(name, 60)}`. {name_the_known(name, known)}"
        return await refuse_start(given, Ending(status="error", reason=reason))


async def refuse_start(given: object, ending: Ending) -> RunStatus:
    """Record a root run that never began, and return its status.

    Fail the workflow instead if `given` is no valid request, or came from a Schedule, which reads no result.
    """
    info = workflow.info()
    status = RunStatus(id=info.workflow_id, ended_at=workflow.now(), **ending.model_dump())
    workflow.set_current_details(f"**{ending.status}** · {literal(ending.reason, 700)}")
    if not workflow.patched("record-refused-starts"):
        return status
    fields = dict(given) if isinstance(given, BaseModel | dict) else {}
    refused = schema.RefusedStart(
        id=info.workflow_id,
        execution=info.first_execution_run_id,
        goal=_label(fields.get("goal"), "A start that was refused"),
        repo=_label(fields.get("repo"), "(none given)"),
        ending=ending,
    )
    with contextlib.suppress(FailureError):  # Without a record, the failure below still says why.
        status = await call(schema.REFUSE_START, refused, "record the refused start", cleanup=True)
        notice = schema.NotifyInput(run=run_key(refused.execution), revision=0)
        await call(schema.NOTIFY, notice, "notify, if a target is set")
    is_scheduled = info.typed_search_attributes.get(_SCHEDULED_BY)
    if ending.status == "cancelled" or (isinstance(given, BaseModel) and not is_scheduled):
        return status
    raise ApplicationError(ending.reason, type="StartRefused", non_retryable=True)


async def _unless_reset(owner: ControlledWorkflow, work: Coroutine[Any, Any, Any]) -> Any:
    """Run the workflow's body, and fail at once if the workflow is reset.

    A reset winds back the history, but not the store or the branch. Going on would act on a stale state.
    """
    body = asyncio.create_task(work)
    while not (body.done() or (owner.was_reset and workflow.patched("end-when-reset"))):
        owner.was_reset = False
        try:
            await workflow.wait_condition(lambda: body.done() or owner.was_reset)
        except asyncio.CancelledError:
            body.cancel()
    await owner.refuse_unanswered("The run ended before it could obey.")
    if not body.done():
        raise ApplicationError(RESET, type="Reset", non_retryable=True)
    return body.result()


def _or_plain_json(accepted: Any) -> type:
    """Return a type that decodes as `accepted` or, failing that, as the plain JSON that was sent."""

    def either(_: object, handler: GetCoreSchemaHandler) -> dict[str, Any]:
        return {"type": "union", "choices": [handler(accepted), {"type": "any"}], "mode": "left_to_right"}

    return type("Input", (), {"__get_pydantic_core_schema__": staticmethod(either)})


def _misfit(given: object, public: type[RunInput]) -> str:
    problem = "It must be one JSON object."
    if isinstance(given, dict):
        try:
            public.model_validate(given)
        except ValidationError as error:
            problem = explain(error, public)
    return f"The input is not valid. {problem} `loopwright schema {public.workflow}` lists the fields."


def _label(value: object, otherwise: str) -> str:
    return (one_line(value, 500) if isinstance(value, str) else "") or otherwise
