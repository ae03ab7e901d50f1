"""One firing of a routine: admit it, fetch, run, record, tell."""

import asyncio
import contextlib
from datetime import datetime
from typing import cast

from pydantic import ValidationError
from temporalio import workflow
from temporalio.common import SearchAttributeKey
from temporalio.exceptions import FailureError

from loopwright.activities.digests import Digests
from loopwright.activities.launching import Launching
from loopwright.activities.publishing import Publishing
from loopwright.activities.routines import Firings
from loopwright.domain.details import firing_details
from loopwright.domain.digests import DigestRequest
from loopwright.domain.markup import literal, workflow_summary
from loopwright.domain.posts import Publish
from loopwright.domain.requests import AnyRequest
from loopwright.domain.routines.firings import Arrival, Fire, Outcome
from loopwright.domain.runs import TASK_TIMEOUT
from loopwright.domain.status import Ending, RunStatus
from loopwright.workflows.calls import call, cause_of

_DUE = SearchAttributeKey.for_datetime("TemporalScheduledStartTime")


@workflow.defn(failure_exception_types=[ValidationError, TypeError])
class Routine:
    @workflow.run
    async def run(self, fire: Fire) -> Outcome:
        info = workflow.info()
        due: datetime = info.typed_search_attributes.get(_DUE) or workflow.now()
        arrival = Arrival(routine=fire.routine, id=fire.id, execution=info.first_execution_run_id, due=due)
        admission = await call(Firings.admit_firing, arrival, "admit the firing")
        run_id = admission.id
        if admission.refusal:
            workflow.set_current_details(f"**skipped** · {literal(admission.refusal, 700)}")
            return Outcome(id=run_id, ending=Ending(status="cancelled", reason=admission.refusal))
        workflow.set_current_details(firing_details(fire.routine, run_id))
        try:
            outcome = await _launch(run_id)
        except (FailureError, asyncio.CancelledError) as error:
            outcome = Outcome(id=run_id, ending=Ending(status="error", reason=cause_of(error)))
            if workflow.cancellation_reason() is not None:
                outcome.ending = Ending(status="cancelled", reason="A person cancelled the firing.")
        settled = await call(Firings.settle_firing, outcome, f"end as {outcome.ending.status}")
        if settled.has_news:
            with contextlib.suppress(FailureError):
                await call(Firings.announce_firing, run_id, "notify, if a target is set")
        if settled.digest:
            with contextlib.suppress(FailureError):
                digest = DigestRequest(
                    key=f"routine/{run_id}", runs=[run_id], title=f"Routine {fire.routine}"
                )
                await call(Digests.send_digest, digest, "send the digest")
        return outcome


async def _launch(run_id: str) -> Outcome:
    launch = await call(Launching.prepare_launch, run_id, "fetch the branch")
    if launch.recheck:
        ending = await _run(run_id, launch.recheck)
        for key in launch.unpublished if ending.succeeded else []:
            with contextlib.suppress(FailureError):
                again = Publish(run=key, ending=ending, attempt=1)
                await call(Publishing.publish_results, again, "publish the open fix", launch.queue)
        if ending.status != "unverified":
            return Outcome(id=run_id, ending=ending, note=launch.recheck_note if ending.succeeded else "")
    return Outcome(id=run_id, ending=await _run(run_id, launch.request), note=launch.note)


async def _run(run_id: str, request: AnyRequest) -> Ending:
    """As a root of its own, which takes signals like any run and outlives a terminated firing."""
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
    return Ending.model_validate(status.model_dump(include={"status", "reason"}))
