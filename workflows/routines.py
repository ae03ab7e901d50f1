"""The Routine workflow. It admits one firing, starts its run, records the outcome, and notifies."""

import asyncio
import contextlib
from datetime import datetime
from typing import cast

from temporalio import workflow
from temporalio.common import SearchAttributeKey
from temporalio.exceptions import FailureError

from loopwright.domain.common.markdown import literal, workflow_summary
from loopwright.domain.runs.context import TASK_TIMEOUT
from loopwright.domain.runs.details import firing_details
from loopwright.domain.runs.requests import AnyRequest
from loopwright.domain.runs.status import Ending, RunStatus
from loopwright.features.publishing.schema.workflow import PUBLISH_RESULTS, PublishInput
from loopwright.features.reports.schema import SEND_DIGEST, DigestRequest
from loopwright.features.routines.schema import firings as schema
from loopwright.workflows.runtime.calls import INPUT_ERRORS, call, cause_of

_DUE = SearchAttributeKey.for_datetime("TemporalScheduledStartTime")


@workflow.defn(name=schema.ROUTINE_WORKFLOW, failure_exception_types=INPUT_ERRORS)
class RoutineWorkflow:
    @workflow.run
    async def run(self, fire: schema.FiringInput) -> schema.FiringResult:
        info = workflow.info()
        due: datetime = info.typed_search_attributes.get(_DUE) or workflow.now()
        execution = info.first_execution_run_id
        arrival = schema.Arrival(routine=fire.routine, id=fire.id, execution=execution, due=due)
        admission = await call(schema.ADMIT_FIRING, arrival, "admit the firing")
        run_id = admission.id
        if admission.refusal:
            workflow.set_current_details(f"**skipped** · {literal(admission.refusal, 700)}")
            return schema.FiringResult(id=run_id, ending=Ending(status="cancelled", reason=admission.refusal))
        workflow.set_current_details(firing_details(fire.routine, run_id))
        try:
            outcome = await _launch(run_id)
        except (FailureError, asyncio.CancelledError) as error:
            outcome = schema.FiringResult(id=run_id, ending=Ending(status="error", reason=cause_of(error)))
            if workflow.cancellation_reason() is not None:
                outcome.ending = Ending(status="cancelled", reason="A person cancelled the firing.")
        settled = await call(schema.SETTLE_FIRING, outcome, f"end as {outcome.ending.status}")
        if settled.has_news:
            with contextlib.suppress(FailureError):
                await call(schema.ANNOUNCE_FIRING, run_id, "notify, if a target is set")
        if settled.digest:
            digest = DigestRequest(key=f"routine/{run_id}", runs=[run_id], title=f"Routine {fire.routine}")
            with contextlib.suppress(FailureError):
                await call(SEND_DIGEST, digest, "send the digest")
        return outcome


async def _launch(run_id: str) -> schema.FiringResult:
    launch = await call(schema.PREPARE_LAUNCH, run_id, "fetch the branch")
    if launch.recheck:
        ending = await _run(run_id, launch.recheck)
        if ending.succeeded:
            ending = await _publish_open_fixes(launch, ending)
            return schema.FiringResult(id=run_id, ending=ending, note=launch.recheck_note)
        if ending.status != "unverified":
            return schema.FiringResult(id=run_id, ending=ending)
    ending = await _run(run_id, launch.request)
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


async def _run(run_id: str, request: AnyRequest) -> Ending:
    """Start the run as a root, which takes signals like any run and outlives a terminated firing."""
    started = workflow.execute_child_workflow(
        request.workflow,
        request,
        id=run_id,
        result_type=RunStatus,
        static_summary=workflow_summary(request.goal),
        task_timeout=TASK_TIMEOUT,
        parent_close_policy=workflow.ParentClosePolicy.ABANDON,
    )
    status = cast(RunStatus, await started)
    return Ending.model_validate(status.model_dump(include=set(Ending.model_fields)))


WORKFLOWS = [RoutineWorkflow]
