"""Run record, proposed edits, evidence checked, memory written."""

from typing import cast

from pydantic import ValidationError
from temporalio import workflow
from temporalio.exceptions import FailureError

from loopwright.activities.distilling import Distilling
from loopwright.activities.screenshots import Screenshots
from loopwright.activities.upkeep import Upkeep
from loopwright.domain.agent_tasks import AgentTask
from loopwright.domain.agents import AgentResult, Prompt
from loopwright.domain.base import Ref
from loopwright.domain.details import part_details
from loopwright.domain.memory.proposals import MOST_PROPOSALS
from loopwright.domain.memory.steps import DistillTask, Examination, Gather, ProofCall
from loopwright.domain.options import RoleName
from loopwright.domain.requests import DistillRequest
from loopwright.domain.status import Ending, RunStatus
from loopwright.domain.text import plural
from loopwright.workflows.agent import Agent
from loopwright.workflows.calls import call, cause_of, child
from loopwright.workflows.root import Root
from loopwright.workflows.throwaway import throwaway

_TURNS = 20


@workflow.defn(failure_exception_types=[ValidationError, TypeError])
class Distill(Root):
    @workflow.run
    async def run(self, request: DistillTask | DistillRequest) -> Ending | RunStatus:
        if isinstance(request, DistillRequest):
            return await self.run_once(request, lambda: self._on_its_own(request))
        run = request.opened.run
        workflow.set_current_details(part_details(run, "distilling the run's record into memory"))
        ending = await _distill(request, request.name)
        if request.name == "distill" and await call(Upkeep.claim_dream, run.key, "is upkeep due?", run.queue):
            workflow.set_current_details(part_details(run, "consolidating memory"))
            await _dream(DistillTask(opened=request.opened, commit=run.base))
        workflow.set_current_details(part_details(run, f"ended. {ending.reason}"))
        return ending

    async def _on_its_own(self, request: DistillRequest) -> Ending:
        self.note("step", request.job)
        task = DistillTask(opened=self.state.opened, commit=self.state.opened.start.commit)
        return await (_dream(task) if request.job == "dream" else _recheck(task))


async def learn(root: Root, ending: Ending) -> None:
    """The last step of a run. Whatever goes wrong here is a warning: the result is already decided."""
    state, opened = root.state, root.state.opened
    if not opened.learn:
        return
    status = state.status
    task = DistillTask(
        opened=opened, commit=status.commit or opened.run.base, branch=status.branch, ending=ending
    )
    root.note("step", "distill")
    try:
        await root.record()
        await call(Upkeep.note_session, task, "note the run in memory", opened.run.queue)
        if opened.scenes and ending.succeeded:
            await call(Screenshots.accept_screenshots, opened.run.key, "keep screenshots", opened.run.queue)
    except FailureError as error:
        root.note("warning", f"Could not write to memory: {cause_of(error)}")
        return
    if status.iterations and ending.status != "cancelled" and not state.supervision.paused:
        state.supervision.allow(min(opened.distill_timeout, opened.limits.timeout))
        outcome = await root.supervise(_as_child(task))
        if outcome and outcome.status != "completed":
            root.note("warning", f"Distilling ended as {outcome.status}. {outcome.reason}")


async def _as_child(task: DistillTask) -> Ending:
    return cast(Ending, await child(Distill.run, task, task.opened.run, task.name, "distill into memory"))


async def _distill(task: DistillTask, job: str) -> Ending:
    run = task.opened.run
    dossier = await call(Distilling.compile_dossier, task, "gather the record", run.queue)
    said = await _ask(
        task, job, "distiller", Prompt(template="distill", values={"job": job}, texts=dict(dossier))
    )
    gather = Gather(run=run.key, answer=said.output, with_the_makers=job != "dream")
    gathered = await call(Distilling.gather_proposals, gather, "read the proposals", run.queue)
    if gathered.count:
        examination = Examination(run=run.key, job=job, proposals=gathered.proposals, branch=task.branch)
        if gathered.has_proofs:
            examination.at_base = await _prove(task, f"{job}-base", run.base, gathered.proposals)
        if gathered.has_proofs and task.branch:
            examination.at_result = await _prove(task, f"{job}-result", task.commit, gathered.proposals)
        if claims := await call(Distilling.state_claims, examination, "list the claims", run.queue):
            prompt = Prompt(template="confirm", texts={"claims": claims, "record": dossier.record})
            examination.judgement = (await _ask(task, f"{job}-confirm", "confirmer", prompt)).output
        await call(Distilling.write_proposals, examination, "write to memory", run.queue)
    if gathered.count > MOST_PROPOSALS:
        return Ending(status="max_iterations", reason=f"Only {MOST_PROPOSALS} proposals a run are examined.")
    examined = Ending(status="completed", reason=f"Examined {plural(gathered.count, 'proposal')}.")
    return examined if said.stop == "done" else said.ending()


async def _dream(task: DistillTask) -> Ending:
    await _recheck(task, "refresh")  # or facts that still hold would expire
    ending = await _distill(task, "dream")
    await call(Upkeep.tidy_memory, task.opened.run.key, "tidy memory", task.opened.run.queue)
    return ending


async def _recheck(task: DistillTask, job: str = "recheck") -> Ending:
    run = task.opened.run
    facts = await call(Upkeep.gather_facts, run.key, "gather the facts", run.queue)
    examination = Examination(run=run.key, job=job, proposals=facts.proposals)
    if facts.has_proofs:
        examination.at_base = await _prove(task, job, task.commit, facts.proposals)
    await call(Upkeep.write_recheck, examination, "note which facts still hold", run.queue)
    return Ending(status="completed", reason=f"Ran the evidence of {plural(facts.count, 'fact')}.")


async def _ask(task: DistillTask, name: str, role: RoleName, opening: Prompt) -> AgentResult:
    async with throwaway(task.opened.run, f"{name}-agent", task.commit) as workspace:
        agent = AgentTask.new(task.opened, f"{name}-agent", role, workspace, opening)
        agent.max_turns = min(agent.max_turns, _TURNS)
        return await Agent.ask(
            agent, "propose edits to memory" if role == "distiller" else "confirm the claims"
        )


async def _prove(task: DistillTask, name: str, commit: str, proposals: Ref) -> Ref:
    """In a fresh worktree, so that nothing which the distiller arranged can bear a claim out."""
    async with throwaway(task.opened.run, name, commit) as workspace:
        proof = ProofCall(workspace=workspace, proposals=proposals)
        return (await call(Distilling.run_proofs, proof, "run the evidence", workspace.queue)).runs


async def distill_now(root: Root, name: str) -> Ending:
    """Learn from the run so far, in the middle of it."""
    status, opened = root.state.status, root.state.opened
    so_far = Ending(status="completed", reason="It is still going on.")
    if not opened.learn:
        return Ending(status="completed", reason="Learning is off.")
    task = DistillTask(
        opened=opened, name=name, commit=status.commit or opened.run.base, branch=status.branch, ending=so_far
    )
    return await distill(task)


async def distill(task: DistillTask) -> Ending:
    try:
        return await _as_child(task)
    except FailureError as error:
        return Ending(status="error", reason=cause_of(error))
