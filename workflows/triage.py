"""The Triage workflow. It clusters failures, gathers evidence on each, acts on it, and reports."""

import asyncio

from temporalio import workflow
from temporalio.exceptions import FailureError

from loopwright.domain.common.text import plural
from loopwright.domain.runs.status import Ending, RunStatus
from loopwright.features.triage.schema import workflow as schema
from loopwright.workflows.runtime.calls import INPUT_ERRORS, call, cause_of, temporary_worktree, together
from loopwright.workflows.runtime.children import ChildRuns
from loopwright.workflows.runtime.last_steps import learn
from loopwright.workflows.runtime.run import RunWorkflow
from loopwright.workflows.runtime.starting import entry_point

_TRIALS_AT_ONCE = 4  # A crowded machine would itself cause time-outs and flakes.


@workflow.defn(name=schema.TriageRequest.workflow, failure_exception_types=INPUT_ERRORS)
class TriageWorkflow(RunWorkflow):
    @entry_point
    async def run(self, request: schema.TriageRequest) -> RunStatus:
        return await self.run_once(request, self._triage, _remember)

    async def _triage(self) -> Ending:
        self._children, self._run = ChildRuns(self), self.context.run
        self._trials = asyncio.Semaphore(min(self.context.agents_at_once, _TRIALS_AT_ONCE))
        self._decided: dict[int, schema.TriageDecision] = {}
        self.note("step", "run the checks")
        async with temporary_worktree(self._run, "survey", self._run.base) as workspace:
            surveyed = await call(schema.SURVEY_FAILURES, workspace, "run the checks", self._run.queue)
        self.note("step", f"triage {plural(len(surveyed.leads), 'failure')}")
        try:
            await together(self._handle(number, lead) for number, lead in enumerate(surveyed.leads, 1))
        finally:  # A run that is cut short still reports what it found.
            decided = [self._decided[number] for number in sorted(self._decided)]
            missing = len(surveyed.leads) - len(decided)
            conclude = schema.ConcludeInput(
                run=self._run, decided=decided, missing=missing, left_out=surveyed.left_out
            )
            concluded = await call(
                schema.CONCLUDE_TRIAGE, conclude, "write the digest", self._run.queue, cleanup=True
            )
            self.set_answer(concluded.digest)
        return concluded.ending

    async def _handle(self, number: int, lead: schema.InvestigationRef) -> None:
        run, trial = self._run, 0
        while lead.commit:
            trial += 1
            name = f"failure-{number}-{trial}"
            async with self._trials, temporary_worktree(run, name, lead.commit) as workspace:
                await self.unpaused()
                probe = schema.ProbeInput(workspace=workspace, inquiry=lead.inquiry)
                lead = await call(schema.PROBE_FAILURE, probe, f"failure {number}: trial {trial}", run.queue)
        decide = schema.DecideInput(run=run, name=str(number), inquiry=lead.inquiry)
        decided = await call(schema.DECIDE_ON_FAILURE, decide, f"failure {number}: classify", run.queue)
        self._decided[number] = decided
        self.note("verdict", decided.headline)
        if decided.ticket:
            decided.fix = await self._children.run(decided.ticket, f"failure {number}: fix")
            self.add_iterations(decided.fix.iterations)
            self.note("verdict", f"{decided.ticket.name}: {decided.fix.status}")


async def _remember(root: RunWorkflow, ending: Ending) -> None:
    run = root.context.run
    if root.context.learn and root.state.submission:
        try:
            await root.record()
            await call(schema.REMEMBER_FAILURES, run.key, "note the failures in memory", run.queue)
        except FailureError as error:
            root.note("warning", f"Could not write to memory: {cause_of(error)}")
    await learn(root, ending)


WORKFLOWS = [TriageWorkflow]
