"""Run record, proposed edits, evidence checked, memory written."""

from pydantic import ValidationError
from temporalio import workflow

from loopwright.activities.memory.distill import DistillActivities
from loopwright.activities.memory.upkeep import UpkeepActivities
from loopwright.domain.agent.schema import AgentResult, Prompt
from loopwright.domain.agent.task import AgentTask
from loopwright.domain.common.base import Ref
from loopwright.domain.common.text import plural
from loopwright.domain.runs.details import part_details
from loopwright.domain.runs.options import RoleName
from loopwright.domain.runs.status import Ending, RunStatus
from loopwright.features.memory.schema.distill import (
    MOST_PROPOSALS,
    DistillRequest,
    DistillTask,
    Examination,
    GatherInput,
    ProofCall,
)
from loopwright.workflows.agent import AgentWorkflow
from loopwright.workflows.runtime.calls import call, temporary_worktree
from loopwright.workflows.runtime.run import RunWorkflow

_TURNS = 20


@workflow.defn(failure_exception_types=[ValidationError, TypeError])
class DistillWorkflow(RunWorkflow):
    @workflow.run
    async def run(self, request: DistillTask | DistillRequest) -> Ending | RunStatus:
        if isinstance(request, DistillRequest):
            return await self.run_once(request, lambda: self._on_its_own(request))
        run = request.opened.run
        workflow.set_current_details(part_details(run, "distilling the run's record into memory"))
        ending = await _distill(request, request.name)
        if request.name == "distill" and await call(
            UpkeepActivities.claim_dream, run.key, "is upkeep due?", run.queue
        ):
            workflow.set_current_details(part_details(run, "consolidating memory"))
            await _dream(DistillTask(opened=request.opened, commit=run.base))
        workflow.set_current_details(part_details(run, f"ended. {ending.reason}"))
        return ending

    async def _on_its_own(self, request: DistillRequest) -> Ending:
        self.note("step", request.job)
        task = DistillTask(opened=self.state.opened, commit=self.state.opened.start.commit)
        return await (_dream(task) if request.job == "dream" else _recheck(task))


async def _distill(task: DistillTask, job: str) -> Ending:
    run = task.opened.run
    dossier = await call(DistillActivities.compile_dossier, task, "gather the record", run.queue)
    said = await _ask(
        task, job, "distiller", Prompt(template="distill", values={"job": job}, texts=dict(dossier))
    )
    gather = GatherInput(run=run.key, answer=said.output, with_the_makers=job != "dream")
    gathered = await call(DistillActivities.gather_proposals, gather, "read the proposals", run.queue)
    if gathered.count:
        examination = Examination(run=run.key, job=job, proposals=gathered.proposals, branch=task.branch)
        if gathered.has_proofs:
            examination.at_base = await _prove(task, f"{job}-base", run.base, gathered.proposals)
        if gathered.has_proofs and task.branch:
            examination.at_result = await _prove(task, f"{job}-result", task.commit, gathered.proposals)
        if claims := await call(DistillActivities.state_claims, examination, "list the claims", run.queue):
            prompt = Prompt(template="confirm", texts={"claims": claims, "record": dossier.record})
            examination.judgement = (await _ask(task, f"{job}-confirm", "confirmer", prompt)).output
        await call(DistillActivities.write_proposals, examination, "write to memory", run.queue)
    if gathered.count > MOST_PROPOSALS:
        return Ending(status="max_iterations", reason=f"Only {MOST_PROPOSALS} proposals a run are examined.")
    examined = Ending(status="completed", reason=f"Examined {plural(gathered.count, 'proposal')}.")
    return examined if said.stop == "done" else said.ending()


async def _dream(task: DistillTask) -> Ending:
    await _recheck(task, "refresh")  # or facts that still hold would expire
    ending = await _distill(task, "dream")
    await call(UpkeepActivities.tidy_memory, task.opened.run.key, "tidy memory", task.opened.run.queue)
    return ending


async def _recheck(task: DistillTask, job: str = "recheck") -> Ending:
    run = task.opened.run
    facts = await call(UpkeepActivities.gather_facts, run.key, "gather the facts", run.queue)
    examination = Examination(run=run.key, job=job, proposals=facts.proposals)
    if facts.has_proofs:
        examination.at_base = await _prove(task, job, task.commit, facts.proposals)
    await call(UpkeepActivities.write_recheck, examination, "note which facts still hold", run.queue)
    return Ending(status="completed", reason=f"Ran the evidence of {plural(facts.count, 'fact')}.")


async def _ask(task: DistillTask, name: str, role: RoleName, opening: Prompt) -> AgentResult:
    async with temporary_worktree(task.opened.run, f"{name}-agent", task.commit) as workspace:
        agent = AgentTask.new(task.opened, f"{name}-agent", role, workspace, opening)
        agent.max_turns = min(agent.max_turns, _TURNS)
        return await AgentWorkflow.ask(
            agent, "propose edits to memory" if role == "distiller" else "confirm the claims"
        )


async def _prove(task: DistillTask, name: str, commit: str, proposals: Ref) -> Ref:
    """In a fresh worktree, so that nothing which the distiller arranged can bear a claim out."""
    async with temporary_worktree(task.opened.run, name, commit) as workspace:
        proof = ProofCall(workspace=workspace, proposals=proposals)
        return (await call(DistillActivities.run_proofs, proof, "run the evidence", workspace.queue)).runs
