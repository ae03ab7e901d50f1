"""The Distill workflow. It turns a run's record into proposals, checks them, and writes memory.

A distiller is asked only if the record holds something worth learning, and it can only propose. The harness
runs each proposal's evidence in a fresh worktree, and another agent confirms the claims, so no model writes
to memory unchecked.
"""

from temporalio import workflow

from loopwright.domain.agent.schema import AgentResult, Prompt
from loopwright.domain.agent.task import AgentTask
from loopwright.domain.common.base import Ref
from loopwright.domain.common.text import plural
from loopwright.domain.runs.details import part_details
from loopwright.domain.runs.options import RoleName, Tier
from loopwright.domain.runs.status import Ending, RunStatus
from loopwright.features.memory.schema import distill as schema
from loopwright.workflows.agent import ask_agent
from loopwright.workflows.runtime.calls import INPUT_ERRORS, call, temporary_worktree
from loopwright.workflows.runtime.run import RunWorkflow
from loopwright.workflows.runtime.starting import entry_point

_TURNS = 20


@workflow.defn(name=schema.DistillRequest.workflow, failure_exception_types=INPUT_ERRORS)
class DistillWorkflow(RunWorkflow):
    """One workflow type with two modes: learning from a run, or upkeep of memory as a run of its own."""

    @entry_point
    async def run(self, request: schema.DistillTask | schema.DistillRequest) -> Ending | RunStatus:
        if isinstance(request, schema.DistillTask):
            return await _learn_from_parent(request)
        return await self.run_once(request, lambda: _run_alone(self, request))


async def _learn_from_parent(task: schema.DistillTask) -> Ending:
    run = task.opened.run
    workflow.set_current_details(part_details(run, "distilling the run's record into memory"))
    ending = await _distill(task, task.name)
    if task.name == "distill" and await call(schema.CLAIM_DREAM, run.key, "is upkeep due?", run.queue):
        workflow.set_current_details(part_details(run, "consolidating memory"))
        await _dream(schema.DistillTask(opened=task.opened, commit=run.base))
    workflow.set_current_details(part_details(run, f"ended. {ending.reason}"))
    return ending


async def _run_alone(root: RunWorkflow, request: schema.DistillRequest) -> Ending:
    root.note("step", request.job)
    task = schema.DistillTask(opened=root.context, commit=root.context.start.commit)
    if request.job == "corrections":
        return await _distill(task.model_copy(update={"name": request.job}), request.job)
    return await (_dream(task) if request.job == "dream" else _recheck(task))


async def _distill(task: schema.DistillTask, job: str) -> Ending:
    run = task.opened.run
    dossier = await call(schema.COMPILE_DOSSIER, task, "gather the record", run.queue)
    result = None
    if dossier.tier:
        texts = {"record": dossier.record, "entries": dossier.entries}
        prompt = Prompt(template="distill", values={"job": job}, texts=texts)
        result = await _ask(task, job, "distiller", dossier.tier, prompt)
    answer = result.output if result else None
    gather = schema.GatherInput(run=run.key, answer=answer, with_the_makers=job != "dream")
    gathered = await call(schema.GATHER_PROPOSALS, gather, "read the proposals", run.queue)
    if gathered.count:
        proposals = gathered.proposals
        examination = schema.Examination(run=run.key, job=job, proposals=proposals, branch=task.branch)
        examination.distiller = result.conversation.key if result else ""
        if gathered.has_proofs:
            examination.at_base = await _prove(task, f"{job}-base", run.base, proposals)
        if gathered.has_proofs and task.branch:
            examination.at_result = await _prove(task, f"{job}-result", task.commit, proposals)
        if claims := await call(schema.STATE_CLAIMS, examination, "list the claims", run.queue):
            prompt = Prompt(template="confirm", texts={"claims": claims, "record": dossier.record})
            examination.judgement = (await _ask(task, f"{job}-confirm", "confirmer", "grader", prompt)).output
        await call(schema.WRITE_PROPOSALS, examination, "write to memory", run.queue)
    if gathered.count > schema.MOST_PROPOSALS:
        reason = f"Only {schema.MOST_PROPOSALS} proposals a run are examined."
        return Ending(status="max_iterations", reason=reason)
    examined = Ending(status="completed", reason=f"Examined {plural(gathered.count, 'proposal')}.")
    return result.ending() if result and result.stop != "done" else examined


async def _dream(task: schema.DistillTask) -> Ending:
    await _recheck(task, "refresh")  # Otherwise facts that still hold would expire.
    ending = await _distill(task, "dream")
    await call(schema.TIDY_MEMORY, task.opened.run.key, "tidy memory", task.opened.run.queue)
    return ending


async def _recheck(task: schema.DistillTask, job: str = "recheck") -> Ending:
    run = task.opened.run
    facts = await call(schema.GATHER_FACTS, run.key, "gather the facts", run.queue)
    examination = schema.Examination(run=run.key, job=job, proposals=facts.proposals)
    if facts.has_proofs:
        examination.at_base = await _prove(task, job, task.commit, facts.proposals)
    await call(schema.WRITE_RECHECK, examination, "note which facts still hold", run.queue)
    return Ending(status="completed", reason=f"Ran the evidence of {plural(facts.count, 'fact')}.")


async def _ask(
    task: schema.DistillTask, name: str, role: RoleName, tier: Tier, opening: Prompt
) -> AgentResult:
    async with temporary_worktree(task.opened.run, f"{name}-agent", task.commit) as workspace:
        agent = AgentTask.new(task.opened, f"{name}-agent", role, workspace, opening)
        agent.conversation.model, agent.max_turns = task.opened.tiers[tier], min(agent.max_turns, _TURNS)
        summary = "propose edits to memory" if role == "distiller" else "confirm the claims"
        return await ask_agent(agent, summary)


async def _prove(task: schema.DistillTask, name: str, commit: str, proposals: Ref) -> Ref:
    """Run the proofs in a fresh worktree, so that the distiller cannot arrange for them to hold."""
    async with temporary_worktree(task.opened.run, name, commit) as workspace:
        proof = schema.ProofCall(workspace=workspace, proposals=proposals)
        return (await call(schema.RUN_PROOFS, proof, "run the evidence", workspace.queue)).runs


WORKFLOWS = [DistillWorkflow]
