"""Is this commit done? The checks first, then a verifier that never saw the maker's conversation."""

from pydantic import ValidationError
from temporalio import workflow

from loopwright.activities.evidence import Evidence
from loopwright.activities.workspaces import Workspaces
from loopwright.domain.agents import AgentResult, AgentTask, Prompt
from loopwright.domain.steps import VerifyTask, Weigh
from loopwright.domain.verdicts import Verdict
from loopwright.workflows.agent import Agent
from loopwright.workflows.calls import call, child
from loopwright.workflows.checks import check_commit
from loopwright.workflows.throwaway import throwaway

_JUDGES = 3


@workflow.defn(failure_exception_types=[ValidationError])
class Verify:
    @workflow.run
    async def run(self, task: VerifyTask) -> Verdict:
        self._task, self._run = task, task.opened.run
        checked = await check_commit(task)
        if checked.outcome == "gaps" or not task.judge:
            return checked
        return await self._judge(checked)

    async def _judge(self, checked: Verdict) -> Verdict:
        """A verifier that gives no valid verdict is replaced, a bounded number of times."""
        for attempt in range(1, _JUDGES + 1):
            judged = await self._ask_verifier(checked, attempt)
            if judged.stop == "out_of_budget":
                return checked.model_copy(update={"reason": judged.reason, "out_of_budget": True})
            weigh = Weigh(evidence=checked.evidence, answer=judged.output)
            verdict = await call(Evidence.weigh_judgement, weigh)
            if verdict.outcome != "unverified":
                return verdict
            if judged.stop == "refused":
                break
        return checked.model_copy(
            update={"reason": f"The verifier failed: {judged.reason or verdict.reason}"}
        )

    async def _ask_verifier(self, checked: Verdict, attempt: int) -> AgentResult:
        task, run, name = self._task, self._run, f"{self._task.name}-judge-{attempt}"
        # Not the checks' worktree: they ran the maker's code, which could have rearranged it.
        async with throwaway(run, name, task.commit) as workspace:
            changes = await call(Workspaces.read_changes, workspace, "diff", workspace.queue)
            texts = {"files": changes.files, "diff": changes.diff, "answer": task.submission}
            opening = Prompt(template="judge", texts=texts, evidence=checked.evidence)
            verifier = AgentTask.new(task.opened, name, "verifier", workspace, opening)
            return await child(Agent.run, verifier, run, name)
