"""Is this commit done? The checks and the guard first, then verifiers that never saw the maker's words."""

from pydantic import ValidationError
from temporalio import workflow

from loopwright.activities.evidence import Evidence
from loopwright.activities.workspaces import Workspaces
from loopwright.domain.agent_tasks import AgentTask
from loopwright.domain.agents import AgentResult, Prompt
from loopwright.domain.control import Hold
from loopwright.domain.details import part_details
from loopwright.domain.requests import VerifyRequest
from loopwright.domain.status import Ending, RunStatus
from loopwright.domain.steps import Combine, VerifyTask, Weigh
from loopwright.domain.tickets import ChildInput
from loopwright.domain.verdicts import Verdict
from loopwright.domain.verifying import graded_ending, rerun_ending, verified_ending
from loopwright.workflows.agent import Agent
from loopwright.workflows.calls import call, together
from loopwright.workflows.checks import check_commit
from loopwright.workflows.root import Root
from loopwright.workflows.throwaway import throwaway
from loopwright.workflows.tree import Tree

_JUDGES = 3


@workflow.defn(failure_exception_types=[ValidationError, TypeError])
class Verify(Root):
    @workflow.run
    async def run(self, request: VerifyTask | VerifyRequest | ChildInput) -> Verdict | RunStatus:
        if isinstance(request, VerifyTask):
            return await _as_a_part(request)
        return await self.run_once(request, self._on_its_own)

    async def _on_its_own(self) -> Ending:
        """`loopwright verify`: work that anyone wrote, or a run's result again with no model."""
        state, opened = self.state, self.state.opened
        commit = state.status.commit = opened.start.commit
        if opened.lands:
            await Tree(self).adopt(commit)
        self.note("step", "baseline")
        baseline = await check_commit(VerifyTask.of_base(opened))
        self.take_baseline(baseline)
        self.note("step", "verify")
        verdict = await _verify(
            VerifyTask(
                opened=opened,
                name="verify",
                commit=commit,
                submission=opened.submission,
                stage=len(opened.stages),
                base_evidence=baseline.evidence,
                judge=not opened.rerun and opened.grades != "by_checks",
                warned=True,
            )
        )
        state.evidence, state.submission = verdict.evidence, opened.submission
        if opened.grades == "by_checks" and verdict.outcome != "gaps":
            return graded_ending(verdict)
        if opened.rerun:
            return rerun_ending(verdict, opened.accepted)
        self.note("verdict", verdict.headline)
        answer = None
        if verdict.outcome in ("passed", "needs_human") and verdict.needs_a_person and not opened.grades:
            answer = await self.hold(
                opened.run, Hold(kind="approval", reason=verdict.needs_a_person, commit=commit)
            )
        return verified_ending(verdict, bool(opened.checks), answer)


async def _as_a_part(task: VerifyTask) -> Verdict:
    def show(doing: str) -> None:
        workflow.set_current_details(part_details(task.opened.run, doing))

    show(f"running the checks and the guard on {task.commit[:12]}")
    checked = await check_commit(task)
    show(f"judging {task.commit[:12]}")
    verdict = await judge_commit(task, checked)
    show(f"ended. {verdict.headline}" if task.judge else "ended")
    return verdict


async def _verify(task: VerifyTask) -> Verdict:
    return await judge_commit(task, await check_commit(task))


async def judge_commit(task: VerifyTask, checked: Verdict) -> Verdict:
    if checked.outcome == "gaps" or not task.judge:
        return checked
    verdicts = await together(_judge(task, checked, verifier) for verifier in task.verifiers)
    if len(verdicts) == 1:
        return verdicts[0]
    combine = Combine(evidence=checked.evidence, verdicts=verdicts)
    return await call(Evidence.combine_verdicts, combine, "combine the verdicts")


async def _judge(task: VerifyTask, checked: Verdict, verifier: str) -> Verdict:
    """A verifier that gives no valid verdict is replaced, a bounded number of times."""
    for attempt in range(1, _JUDGES + 1):
        judged = await _ask(task, checked, verifier, attempt)
        if judged.stop == "out_of_budget":
            return checked.model_copy(update={"reason": judged.reason, "out_of_budget": True})
        weigh = Weigh(evidence=checked.evidence, verifier=verifier, answer=judged.output)
        verdict = await call(Evidence.weigh_judgement, weigh, "read the verdict")
        if verdict.outcome != "unverified":
            return verdict
        if judged.stop == "refused":
            break
    return checked.model_copy(update={"reason": f"The verifier failed: {judged.reason or verdict.reason}"})


async def _ask(task: VerifyTask, checked: Verdict, verifier: str, attempt: int) -> AgentResult:
    run, name = task.opened.run, "-".join(filter(None, (task.name, "judge", verifier, str(attempt))))
    # Not the checks' worktree: they ran the maker's code, which could have rearranged it.
    async with throwaway(run, name, task.commit) as workspace:
        changes = await call(Workspaces.read_changes, workspace, "read the diff", workspace.queue)
        texts = {
            "files": changes.files,
            "diff": changes.diff,
            "answer": task.submission,
            "proposals": task.proposals,
        }
        values = {"verifier": verifier, "stage": task.stage}
        opening = Prompt(template="judge", values=values, texts=texts, evidence=checked.evidence)
        agent = AgentTask.new(task.opened, name, "verifier", workspace, opening)
        agent.conversation.persona, agent.conversation.model = verifier, task.verifiers[verifier]
        which = f" ({verifier})" if verifier else ""
        return await Agent.ask(agent, f"judge{which}" + (f", attempt {attempt}" if attempt > 1 else ""))
