"""The half of verifying that needs no model: the checks, the screenshots and the guard."""

from temporalio.exceptions import ApplicationError

from loopwright.activities.checks import Checks
from loopwright.activities.screenshots import Screenshots
from loopwright.domain.base import Ref
from loopwright.domain.checks import CheckCall, Checking, Confirm, Confirmed, SceneCall, Tally
from loopwright.domain.steps import VerifyTask
from loopwright.domain.verdicts import Verdict
from loopwright.workflows.calls import call
from loopwright.workflows.throwaway import throwaway


async def check_commit(task: VerifyTask) -> Verdict:
    """`gaps`, or else `unverified`: these can fail a commit, but never pass it."""
    run, checked = task.opened.run, await _run_checks(task, task.commit)
    facts = task.model_dump(include={"commit", "stage", "baseline", "base_evidence", "warned"})
    tally = Tally(run=run.key, checked=checked, **facts)
    if checked.original_commit:
        tally.originals = (await _run_checks(task, checked.original_commit, original=True)).checks
    tally.sights = {scene: await _photograph(task, scene) for scene in task.scenes}
    return await call(Checks.tally_checks, tally, "guard against tampering", run.queue)


async def _photograph(task: VerifyTask, scene: str) -> Ref:
    """In a worktree of its own, so that nothing which another command left behind is on show."""
    async with throwaway(task.opened.run, f"{task.name}-scene-{scene}", task.commit) as workspace:
        asked, label = SceneCall(workspace=workspace, scene=scene), f"screenshot: {task.scenes[scene]}"
        return (await call(Screenshots.take_screenshots, asked, label, workspace.queue)).result


async def _run_checks(task: VerifyTask, commit: str, original: bool = False) -> Confirmed:
    if not task.checks:
        return Confirmed(checks={})
    name, label = ("original", "with the base's tests") if original else ("checks", "check")
    async with throwaway(task.opened.run, f"{task.name}-{name}", commit) as workspace:
        checking = Checking(
            workspace=workspace, baseline=task.baseline, base_evidence=task.base_evidence, original=original
        )
        results = {}
        for criterion, command in task.checks.items():
            check = CheckCall(checking=checking, criterion=criterion)
            checked = await call(Checks.run_check, check, f"{label}: {command}", workspace.queue)
            # A child may be asked to check for what only its siblings' work will bring.
            if task.baseline and checked.unrunnable and task.opened.run.is_root:
                raise ApplicationError(checked.unrunnable, non_retryable=True)
            results[criterion] = checked.result
        confirm = Confirm(checking=checking, checks=results)
        return await call(Checks.confirm_checks, confirm, "rerun checks, if any is in doubt", workspace.queue)
