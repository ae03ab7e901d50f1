"""Run the checks, cluster what fails, gather evidence on each cluster, act on its class, and tell."""

import asyncio

from pydantic import ValidationError
from temporalio import workflow
from temporalio.exceptions import FailureError

from loopwright.activities.triage import Triaging
from loopwright.domain.requests import TriageRequest
from loopwright.domain.status import Ending, RunStatus
from loopwright.domain.text import plural
from loopwright.domain.triage.steps import Conclude, Decide, Decided, Lead, Probe
from loopwright.workflows.calls import call, cause_of, together
from loopwright.workflows.distill import learn
from loopwright.workflows.root import Root
from loopwright.workflows.throwaway import throwaway
from loopwright.workflows.tree import Tree

_TRIALS_AT_ONCE = 4  # a crowded machine would itself cause time-outs and flakes


@workflow.defn(failure_exception_types=[ValidationError, TypeError])
class Triage(Root):
    @workflow.run
    async def run(self, request: TriageRequest) -> RunStatus:
        return await self.run_once(request, self._triage, _remember)

    async def _triage(self) -> Ending:
        self._tree, self._run = Tree(self), self.state.opened.run
        self._trials = asyncio.Semaphore(min(self.state.opened.agents_at_once, _TRIALS_AT_ONCE))
        self._decided: dict[int, Decided] = {}
        self.note("step", "run the checks")
        async with throwaway(self._run, "survey", self._run.base) as workspace:
            surveyed = await call(Triaging.survey_failures, workspace, "run the checks", self._run.queue)
        self.note("step", f"triage {plural(len(surveyed.leads), 'failure')}")
        try:
            await together(self._handle(number, lead) for number, lead in enumerate(surveyed.leads, 1))
        finally:  # a run that is cut short still tells what it found
            decided = [self._decided[number] for number in sorted(self._decided)]
            missing = len(surveyed.leads) - len(decided)
            conclude = Conclude(run=self._run, decided=decided, missing=missing, left_out=surveyed.left_out)
            concluded = await call(
                Triaging.conclude_triage, conclude, "write the digest", self._run.queue, cleanup=True
            )
            self.state.submission = concluded.digest
        return concluded.ending

    async def _handle(self, number: int, lead: Lead) -> None:
        run, trial = self._run, 0
        while lead.commit:
            trial += 1
            async with self._trials, throwaway(run, f"failure-{number}-{trial}", lead.commit) as workspace:
                await self.unpaused()
                probe = Probe(workspace=workspace, inquiry=lead.inquiry)
                lead = await call(
                    Triaging.probe_failure, probe, f"failure {number}: trial {trial}", run.queue
                )
        decide = Decide(run=run, name=str(number), inquiry=lead.inquiry)
        decided = await call(Triaging.decide_on_failure, decide, f"failure {number}: classify", run.queue)
        self._decided[number] = decided
        self.note("verdict", decided.headline)
        if decided.ticket:
            decided.fix = await self._tree.run(decided.ticket, f"failure {number}: fix")
            self.state.status.iterations += decided.fix.iterations
            self.note("verdict", f"{decided.ticket.name}: {decided.fix.status}")


async def _remember(root: Root, ending: Ending) -> None:
    run = root.state.opened.run
    if root.state.opened.learn and root.state.submission:
        try:
            await root.record()
            await call(Triaging.remember_failures, run.key, "note the failures in memory", run.queue)
        except FailureError as error:
            root.note("warning", f"Could not write to memory: {cause_of(error)}")
    await learn(root, ending)
