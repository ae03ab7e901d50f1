"""The half of verifying that needs no model: the checks, and the guard."""

from temporalio.exceptions import ApplicationError

from loopwright.activities.checks import Checks
from loopwright.domain.checks import CheckCall, Tally
from loopwright.domain.steps import VerifyTask
from loopwright.domain.verdicts import Verdict
from loopwright.workflows.calls import call
from loopwright.workflows.throwaway import throwaway


async def check_commit(task: VerifyTask) -> Verdict:
    """`gaps`, or else `unverified`: these can fail a commit, but never pass it."""
    run, results = task.opened.run, {}
    async with throwaway(run, f"{task.name}-checks", task.commit) as workspace:
        for criterion, command in task.checks.items():
            check = CheckCall(key=f"{workspace.key}/{criterion}", workspace=workspace, criterion=criterion)
            checked = await call(Checks.run_check, check, f"check: {command}", workspace.queue)
            if task.baseline and checked.unrunnable:
                raise ApplicationError(checked.unrunnable, non_retryable=True)
            results[criterion] = checked.result
    tally = Tally(run=run.key, commit=task.commit, stage=task.stage, checks=results)
    return await call(Checks.tally_checks, tally, queue=run.queue)
