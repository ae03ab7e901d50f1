"""The Routine workflow. It waits for one firing's turn, starts its run, records the outcome, and notifies."""

import asyncio
import contextlib
from datetime import datetime, timedelta
from typing import Any, cast

from temporalio import workflow
from temporalio.common import SearchAttributeKey, WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError, FailureError, WorkflowAlreadyStartedError

from loopwright.domain.common.base import format_duration
from loopwright.domain.common.markdown import literal, workflow_summary
from loopwright.domain.runs.context import RESET, TASK_TIMEOUT
from loopwright.domain.runs.details import firing_details
from loopwright.domain.runs.requests import AnyRequest
from loopwright.domain.runs.status import Ending, RunStatus
from loopwright.features.publishing.schema.workflow import PUBLISH_RESULTS, PublishInput
from loopwright.features.reports.schema import SEND_DIGEST, DigestRequest
from loopwright.features.routines.schema import firings as schema
from loopwright.workflows.runtime.calls import INPUT_ERRORS, BoundedWorkflow, call, cause_of
from loopwright.workflows.runtime.timers import wait_until

_DUE = SearchAttributeKey.for_datetime("TemporalScheduledStartTime")
_LONGEST_HISTORY = 500
_CANCELLED = Ending(status="cancelled", reason="A person cancelled the firing.")


@workflow.defn(name=schema.ROUTINE_WORKFLOW, failure_exception_types=INPUT_ERRORS)
class RoutineWorkflow(BoundedWorkflow):
    def __init__(self) -> None:
        self._woken = False
        self._fetch_by: datetime | None = None

    def deadline(self) -> datetime | None:
        return self._fetch_by

    @workflow.signal(name=schema.WAKE, description="Have a queued firing look whether its turn has come.")
    def on_wake(self, *_: Any) -> None:
        self._woken = True

    @workflow.run
    async def run(self, fire: schema.FiringInput) -> schema.FiringResult:
        admission = await self._await_turn(fire)
        run_id = admission.id
        if admission.refusal:
            workflow.set_current_details(f"**skipped** · {literal(admission.refusal, 700)}")
            return schema.FiringResult(id=run_id, ending=Ending(status="cancelled", reason=admission.refusal))
        workflow.set_current_details(firing_details(fire.routine, run_id))
        if admission.ending:
            outcome = schema.FiringResult(id=run_id, ending=admission.ending)
        else:
            outcome = await self._outcome(fire.routine, admission)
        settled = await call(schema.SETTLE_FIRING, outcome, f"end as {outcome.ending.status}")
        if settled.has_news:
            with contextlib.suppress(FailureError):
                await call(schema.ANNOUNCE_FIRING, run_id, "notify, if a target is set")
        if settled.digest:
            digest = DigestRequest(key=f"routine/{run_id}", runs=[run_id], title=f"Routine {fire.routine}")
            with contextlib.suppress(FailureError):
                await call(SEND_DIGEST, digest, "send the digest")
        return outcome

    async def _await_turn(self, fire: schema.FiringInput) -> schema.Admission:
        info = workflow.info()
        due: datetime = info.typed_search_attributes.get(_DUE) or workflow.now()
        execution = info.first_execution_run_id
        arrival = schema.Arrival(routine=fire.routine, id=fire.id, execution=execution, due=due)
        try:
            while (admission := await call(schema.ADMIT_FIRING, arrival, "admit the firing")).wait:
                arrival.id = admission.id
                workflow.set_current_details(f"**waiting** · {literal(admission.reason, 700)}")
                await wait_until(lambda: self._woken, admission.wait, "wait for its turn")
                self._woken = False
                if workflow.cancellation_reason() is not None:
                    raise asyncio.CancelledError  # A cancel that came with the wake must not be forgotten.
                if info.get_current_history_length() > _LONGEST_HISTORY:
                    workflow.continue_as_new(schema.FiringInput(routine=fire.routine, id=arrival.id))
        except asyncio.CancelledError:
            if not arrival.id:
                raise
            with contextlib.suppress(FailureError):  # It has a run only if it was reset.
                await workflow.get_external_workflow_handle(arrival.id).cancel()
            return schema.Admission(id=arrival.id, ending=_CANCELLED)
        return admission

    async def _outcome(self, routine: str, admission: schema.Admission) -> schema.FiringResult:
        run_id = admission.id
        try:
            return await _launch(run_id, await self._fetch(admission), admission.reuses_id)
        except (FailureError, asyncio.CancelledError) as error:
            if workflow.cancellation_reason() is not None:
                return schema.FiringResult(id=run_id, ending=_CANCELLED)
            # The firing was reset to a time before it started its run. Admission has it follow that run.
            if isinstance(error, WorkflowAlreadyStartedError) and workflow.patched("follow-a-started-run"):
                workflow.continue_as_new(schema.FiringInput(routine=routine, id=run_id))
            return schema.FiringResult(id=run_id, ending=_ending_of(error))

    async def _fetch(self, admission: schema.Admission) -> schema.Launch:
        """Only this step has a deadline. Those after it wait for the store for as long as it is away."""
        limit = admission.time_limit
        self._fetch_by = workflow.now() + timedelta(seconds=limit) if limit else None
        try:
            return await call(schema.PREPARE_LAUNCH, admission.id, "fetch the branch")
        except FailureError:
            if not (limit and self.gave_up_on):
                raise
            reason = f"Its branch could not be fetched within {format_duration(limit)}. {self.gave_up_on}"
            raise ApplicationError(reason) from None
        finally:
            self._fetch_by, self.gave_up_on = None, ""


def _ending_of(error: BaseException) -> Ending:
    """A run that was reset fails its workflow, but was stopped by a person and not by a fault."""
    reason = cause_of(error)
    return Ending(status="cancelled" if reason == RESET else "error", reason=reason)


async def _launch(run_id: str, launch: schema.Launch, reuses_id: bool) -> schema.FiringResult:
    if launch.recheck:
        ending = await _run(run_id, launch.recheck, reuses_id)
        if ending.succeeded:
            ending = await _publish_open_fixes(launch, ending)
            return schema.FiringResult(id=run_id, ending=ending, note=launch.recheck_note)
        if ending.status != "unverified":
            return schema.FiringResult(id=run_id, ending=ending)
    ending = await _run(run_id, launch.request, reuses_id or bool(launch.recheck))
    # A triage has no recheck, and proposes only the fixes that it made itself.
    is_owed = launch.unpublished and not launch.recheck and ending.status != "cancelled"
    if is_owed and workflow.patched("publish-open-fixes-of-triage"):
        ending = await _publish_open_fixes(launch, ending)
    return schema.FiringResult(id=run_id, ending=ending, note=launch.note)


async def _publish_open_fixes(launch: schema.Launch, ending: Ending) -> Ending:
    problems = list(ending.unpublished)
    for key in launch.unpublished:
        again = PublishInput(run=key, ending=ending, attempt=1)
        try:
            problems += (await call(PUBLISH_RESULTS, again, "publish the open fix", launch.queue)).problems
        except FailureError as error:
            problems.append(f"Could not publish. {cause_of(error)}")
    return ending.before_publishing().after_publishing(problems)


async def _run(run_id: str, request: AnyRequest, reuses_id: bool) -> Ending:
    """Start the run as a root, which takes signals like any run and outlives a terminated firing."""
    reuse = WorkflowIDReusePolicy.ALLOW_DUPLICATE if reuses_id else WorkflowIDReusePolicy.REJECT_DUPLICATE
    started = workflow.execute_child_workflow(
        request.workflow,
        request,
        id=run_id,
        id_reuse_policy=reuse,
        result_type=RunStatus,
        static_summary=workflow_summary(request.goal),
        task_timeout=TASK_TIMEOUT,
        parent_close_policy=workflow.ParentClosePolicy.ABANDON,
    )
    status = cast(RunStatus, await started)
    return Ending.model_validate(status.model_dump(include=set(Ending.model_fields)))


WORKFLOWS = [RoutineWorkflow]
