"""The Verify workflow: the checks and the guard, then verifiers that never see the maker's conversation.

The checks and the guard use no model, and can only fail a commit. If they do not, an Agent for each verifier
judges it in a fresh worktree. A second verifier is asked only if the harness has doubts, so a well-tested
change costs one cheap judgement.

Slow checks are rerun while the verifiers work. A verdict that was given meanwhile stands only if the reruns
neither fail nor add a doubt.
"""

from typing import NamedTuple

from temporalio import workflow

from loopwright.domain.agent.schema import AgentResult, Prompt
from loopwright.domain.agent.task import AgentTask
from loopwright.domain.common.base import Ref
from loopwright.domain.runs.control import WaitReason
from loopwright.domain.runs.details import part_details
from loopwright.domain.runs.requests import VerifyRequest
from loopwright.domain.runs.schema import ChildInput
from loopwright.domain.runs.status import Ending, RunStatus
from loopwright.domain.verify import schema
from loopwright.domain.verify.endings import graded_ending, rerun_ending, verified_ending
from loopwright.domain.verify.verdicts import Verdict
from loopwright.domain.workspace.environment import Workspace
from loopwright.workflows.agent import ask_agent
from loopwright.workflows.checks import CheckSeries, check_commit, first_run, guard, observe
from loopwright.workflows.runtime.calls import INPUT_ERRORS, beside, call, temporary_worktree, together
from loopwright.workflows.runtime.children import ChildRuns
from loopwright.workflows.runtime.run import RunWorkflow
from loopwright.workflows.runtime.starting import entry_point

_JUDGES = 3


class _Verifier(NamedTuple):
    name: str
    model: str
    evidence: Ref
    second: bool = False


@workflow.defn(name=VerifyRequest.workflow, failure_exception_types=INPUT_ERRORS)
class VerifyWorkflow(RunWorkflow):
    """One workflow type with two modes: a verification inside a run, or `loopwright verify`."""

    @entry_point
    async def run(self, request: schema.VerifyTask | VerifyRequest | ChildInput) -> Verdict | RunStatus:
        if isinstance(request, schema.VerifyTask):
            return await _verify_for_parent(request)
        return await self.run_once(request, lambda: _run_alone(self))


async def _run_alone(root: RunWorkflow) -> Ending:
    """Run `loopwright verify`: judge anyone's work, or recheck a run's result with no model."""
    context, children = root.context, ChildRuns(root)
    if isinstance(commit := await children.merge_pending(), Ending):
        return commit
    root.set_result(commit, branch=None)
    if context.lands:
        await children.adopt(commit)
    root.note("step", "baseline")
    baseline = await check_commit(schema.VerifyTask.of_base(context))
    root.take_baseline(baseline)
    root.note("step", "verify")
    task = schema.VerifyTask(
        opened=context,
        name="verify",
        commit=commit,
        submission=context.submission,
        stage=len(context.stages),
        base_evidence=baseline.evidence,
        judge=not context.rerun and context.grades != "by_checks",
        warned=True,
        earlier=baseline.evidence,
    )
    verdict = await verify_commit(task)
    root.set_evidence(verdict.evidence)
    root.set_answer(context.submission)
    if context.grades == "by_checks" and verdict.outcome != "gaps":
        return graded_ending(verdict)
    if context.rerun:
        return rerun_ending(verdict, context.accepted)
    root.note("verdict", verdict.headline)
    answer = None
    if verdict.outcome in ("passed", "needs_human") and verdict.needs_a_person and not context.grades:
        approval = WaitReason(kind="approval", reason=verdict.needs_a_person, commit=commit)
        answer = await root.hold(context.run, approval)
    return verified_ending(verdict, answer)


async def _verify_for_parent(task: schema.VerifyTask) -> Verdict:
    verdict = await verify_commit(task)
    _show(task, f"ended. {verdict.headline}" if task.judge else "ended")
    return verdict


async def verify_commit(task: schema.VerifyTask) -> Verdict:
    """Check a commit and judge it. Slow checks are rerun beside the verifiers or, at the base, the maker."""
    _show(task, f"running the checks and the guard on {task.commit[:12]}")
    async with first_run(task, task.commit) as series:
        if not series.can_wait:
            await series.rerun()
        elif not task.baseline:
            return await _judge_beside_reruns(task, series)
    verdict = await judge_commit(task, await guard(task, await observe(task, series.checked)))
    verdict.reruns_due = series.can_wait
    if verdict.outcome == "passed" and (verdict.reruns_due or verdict.reused):
        # The base is about to be the result, which only its own runs of the checks can verify.
        return await _judged(task, await check_commit(task.but(reuses=False), verdict.evidence))
    return verdict


async def _judge_beside_reruns(task: schema.VerifyTask, series: CheckSeries) -> Verdict:
    async with beside(series.rerun()):
        tally = await observe(task, series.checked)
        verdict = await judge_commit(task, await guard(task, tally))
    tally.checked = series.checked
    confirmed = await guard(task, tally, verdict.evidence)
    if verdict.outcome == "unverified":  # No verifier has answered, and the verdict says why.
        return (
            confirmed
            if confirmed.outcome == "gaps"
            else verdict.model_copy(update={"evidence": confirmed.evidence})
        )
    return await _judged(task, confirmed)


async def _judged(task: schema.VerifyTask, confirmed: Verdict) -> Verdict:
    """Ask the verifiers again if the reruns have raised a doubt that they were not told of."""
    if confirmed.outcome != "unverified":
        return confirmed
    return await judge_commit(task.but(name=f"{task.name}-again"), confirmed)


def _show(task: schema.VerifyTask, doing: str) -> None:
    if workflow.info().workflow_id != task.opened.run.id:  # A run of its own shows its status.
        workflow.set_current_details(part_details(task.opened.run, doing))


async def judge_commit(task: schema.VerifyTask, checked: Verdict) -> Verdict:
    """Ask each verifier. If all pass the commit and the harness has doubts, ask a second, stronger one."""
    if checked.outcome == "gaps" or not task.judge:
        return checked
    _show(task, f"judging {task.commit[:12]}")
    first = (_Verifier(name, model, checked.evidence) for name, model in task.verifiers.items())
    verdict, *others = await together(_judge(task, checked, verifier) for verifier in first)
    if others:
        combine = schema.CombineVerdictsInput(evidence=checked.evidence, verdicts=[verdict, *others])
        verdict = await call(schema.COMBINE_VERDICTS, combine, "combine the verdicts")
    if verdict.outcome == "passed" and (second := verdict.second):
        return await _judge(
            task, checked, _Verifier(second.name, second.model, verdict.evidence, second=True)
        )
    return verdict


async def _judge(task: schema.VerifyTask, checked: Verdict, verifier: _Verifier) -> Verdict:
    """Ask a verifier, and replace it a few times if it gives no valid verdict."""
    problem = ""
    for attempt in range(1, _JUDGES + 1):
        judged, weighed = await _ask(task, checked, verifier, attempt, problem)
        if judged.stop == "out_of_budget":
            return checked.model_copy(update={"reason": judged.reason, "out_of_budget": True})
        verdict = weighed or await _weigh(verifier, judged)
        if verdict.outcome != "unverified":
            return verdict
        if judged.stop in ("refused", "unusable"):
            break
        problem = "" if judged.reason else verdict.reason
    which = "second verifier" if verifier.second else "verifier"
    return checked.model_copy(update={"reason": f"The {which} failed: {judged.reason or verdict.reason}"})


async def _weigh(verifier: _Verifier, judged: AgentResult, spent: Workspace | None = None) -> Verdict:
    weigh = schema.JudgementInput(
        evidence=verifier.evidence,
        verifier=verifier.name,
        answer=judged.output,
        second=verifier.second,
        conversation=judged.conversation,
        spent=spent,
    )
    return await call(schema.WEIGH_JUDGEMENT, weigh, "read the verdict", spent.queue if spent else None)


async def _ask(
    task: schema.VerifyTask, checked: Verdict, verifier: _Verifier, attempt: int, problem: str
) -> tuple[AgentResult, Verdict | None]:
    """`problem` says what was wrong with the previous attempt's answer.

    Return the verdict too, if the step that removed the worktree has read it.
    """
    verdict: Verdict | None = None
    step = "second-judge" if verifier.second else "judge"
    run, name = task.opened.run, "-".join(filter(None, (task.name, step, verifier.name, str(attempt))))
    # Use a new worktree, because the checks ran the maker's code, which could have altered theirs.
    async with temporary_worktree(run, name, task.commit, is_released=lambda: bool(verdict)) as workspace:
        changes = checked.changes or await call(
            schema.READ_CHANGES, workspace, "read the diff", workspace.queue
        )
        texts = {"files": changes.files, "diff": changes.diff, "answer": task.submission}
        texts["proposals"] = task.proposals
        values = {
            "verifier": verifier.name,
            "stage": task.stage,
            "second": verifier.second,
            "problem": problem,
        }
        opening = Prompt(template="judge", values=values, texts=texts, evidence=verifier.evidence)
        agent = AgentTask.new(task.opened, name, "verifier", workspace, opening)
        agent.conversation.persona, agent.conversation.model = verifier.name, verifier.model
        summary = step.replace("-", " ") + (f" ({verifier.name})" if verifier.name else "")
        judged = await ask_agent(agent, summary + (f", attempt {attempt}" if attempt > 1 else ""))
        if task.opened.joins_steps and judged.stop != "out_of_budget":
            verdict = await _weigh(verifier, judged, workspace)
    return judged, verdict
