"""The Verify workflow: the checks and the guard, then verifiers that never see the maker's conversation."""

from typing import NamedTuple

from temporalio import workflow
from temporalio.exceptions import ApplicationError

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
from loopwright.workflows.agent import ask_agent
from loopwright.workflows.runtime.calls import INPUT_ERRORS, call, temporary_worktree, together
from loopwright.workflows.runtime.children import ChildRuns
from loopwright.workflows.runtime.run import RunWorkflow
from loopwright.workflows.runtime.starting import entry_point

_JUDGES = 3
_CHECK_RUNS = {
    "checks": "check",
    "original": "with the base's tests",
    "without-change": "with the base's code",
}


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
    verdict = await judge_commit(task, await check_commit(task))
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
    def show(doing: str) -> None:
        workflow.set_current_details(part_details(task.opened.run, doing))

    show(f"running the checks and the guard on {task.commit[:12]}")
    checked = await check_commit(task)
    show(f"judging {task.commit[:12]}")
    verdict = await judge_commit(task, checked)
    show(f"ended. {verdict.headline}" if task.judge else "ended")
    return verdict


async def judge_commit(task: schema.VerifyTask, checked: Verdict) -> Verdict:
    """Ask each verifier. If all pass the commit and the harness has doubts, ask a second, stronger one."""
    if checked.outcome == "gaps" or not task.judge:
        return checked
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
        judged = await _ask(task, verifier, attempt, problem)
        if judged.stop == "out_of_budget":
            return checked.model_copy(update={"reason": judged.reason, "out_of_budget": True})
        weigh = schema.JudgementInput(
            evidence=verifier.evidence,
            verifier=verifier.name,
            answer=judged.output,
            second=verifier.second,
            conversation=judged.conversation,
        )
        verdict = await call(schema.WEIGH_JUDGEMENT, weigh, "read the verdict")
        if verdict.outcome != "unverified":
            return verdict
        if judged.stop in ("refused", "unusable"):
            break
        problem = "" if judged.reason else verdict.reason
    which = "second verifier" if verifier.second else "verifier"
    return checked.model_copy(update={"reason": f"The {which} failed: {judged.reason or verdict.reason}"})


async def _ask(task: schema.VerifyTask, verifier: _Verifier, attempt: int, problem: str) -> AgentResult:
    """`problem` says what was wrong with the previous attempt's answer."""
    step = "second-judge" if verifier.second else "judge"
    run, name = task.opened.run, "-".join(filter(None, (task.name, step, verifier.name, str(attempt))))
    # Use a new worktree, because the checks ran the maker's code, which could have altered theirs.
    async with temporary_worktree(run, name, task.commit) as workspace:
        changes = await call(schema.READ_CHANGES, workspace, "read the diff", workspace.queue)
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
        return await ask_agent(agent, summary + (f", attempt {attempt}" if attempt > 1 else ""))


async def check_commit(task: schema.VerifyTask) -> Verdict:
    """Run the checks and the guard. They can fail a commit (`gaps`), but never pass it (`unverified`)."""
    checked = await _run_checks(task, task.commit, "checks")
    tally = task.tally(checked)
    if checked.original_commit:
        tally.originals = (await _run_checks(task, checked.original_commit, "original")).checks
    if checked.commit_without_change:
        tally.without_change = (
            await _run_checks(task, checked.commit_without_change, "without-change")
        ).checks
    tally.sights = {scene: await _screenshot(task, scene) for scene in task.scenes}
    return await call(schema.TALLY_CHECKS, tally, "guard against tampering", task.opened.run.queue)


async def _screenshot(task: schema.VerifyTask, scene: str) -> Ref:
    """Capture a scene in its own worktree, so that it shows nothing that another command left behind."""
    async with temporary_worktree(task.opened.run, f"{task.name}-scene-{scene}", task.commit) as workspace:
        asked, label = schema.SceneCall(workspace=workspace, scene=scene), f"screenshot: {task.scenes[scene]}"
        return (await call(schema.TAKE_SCREENSHOTS, asked, label, workspace.queue)).result


async def _run_checks(task: schema.VerifyTask, commit: str, name: str) -> schema.ConfirmedChecks:
    if not task.checks:
        return schema.ConfirmedChecks(checks={})
    async with temporary_worktree(task.opened.run, f"{task.name}-{name}", commit) as workspace:
        checking = schema.CheckContext(
            workspace=workspace,
            baseline=task.baseline,
            base_evidence=task.base_evidence,
            original=name == "original",
            without_change=name == "without-change",
        )
        results = {}
        for criterion, command in task.checks.items():
            check = schema.CheckCall(checking=checking, criterion=criterion)
            checked = await call(schema.RUN_CHECK, check, f"{_CHECK_RUNS[name]}: {command}", workspace.queue)
            # A child may be asked to check for what only its siblings' work will bring.
            if checked.unrunnable and (checked.stops or (task.baseline and task.opened.run.is_root)):
                raise ApplicationError(checked.unrunnable, non_retryable=True)
            results[criterion] = checked.result
        confirm = schema.ConfirmChecksInput(checking=checking, checks=results)
        return await call(schema.CONFIRM_CHECKS, confirm, "rerun checks, if any is in doubt", workspace.queue)
