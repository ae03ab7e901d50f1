"""Runs a commit's checks, their reruns and the guard, for any workflow.

The checks run in fresh worktrees, so that nothing uncommitted can help them. They run on the commit and, if
it changes tests, on two mixtures: its code with the base's tests, for the guard, and the base's code with its
tests, for the proof. An activity says which reruns are due, and those that run side by side each get a
worktree of their own.
"""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

from temporalio.exceptions import ApplicationError

from loopwright.domain.common.base import Ref
from loopwright.domain.verify import schema
from loopwright.domain.verify.verdicts import Verdict
from loopwright.workflows.runtime.calls import call, temporary_worktree, together


async def check_commit(task: schema.VerifyTask, judged: Ref | None = None) -> Verdict:
    """Run the checks and the guard. They can fail a commit (`gaps`), but only a judgement passes it."""
    async with first_run(task, task.commit) as series:
        await series.rerun()
    return await guard(task, await observe(task, series.checked), judged)


@dataclass
class CheckSeries:
    """The runs of the checks on one commit. `checked` has their results so far."""

    task: schema.VerifyTask
    checked: schema.ConfirmedChecks
    request: schema.ConfirmChecksInput | None = None

    @property
    def can_wait(self) -> bool:
        return bool(self.checked.due and self.checked.due.can_wait)

    async def rerun(self) -> None:
        while self.request and (due := self.checked.due):
            self.request.reruns += await together(self._round(self.request, due, n) for n in due.numbers)
            confirmed = await _confirm(self.request)
            news = {"checks": confirmed.checks, "due": confirmed.due, "released": confirmed.released}
            self.checked = self.checked.model_copy(update=news)

    async def _round(
        self, request: schema.ConfirmChecksInput, due: schema.DueReruns, number: int
    ) -> dict[str, Ref]:
        checking = due.checking(request, number)
        if number == due.numbers[0]:
            return await _run_round(self.task, checking)
        workspace = checking.workspace
        name = f"{workspace.key.removeprefix(f'{workspace.run}-')}-{number}"
        async with temporary_worktree(self.task.opened.run, name, workspace.commit) as checking.workspace:
            return await _run_round(self.task, checking)


@contextlib.asynccontextmanager
async def first_run(
    task: schema.VerifyTask,
    commit: str,
    mixture: schema.Mixture = "checks",
    proved: dict[str, Ref] | None = None,
) -> AsyncIterator[CheckSeries]:
    """Run the checks once, and keep their worktree for the block. `proved` has the result's own results."""
    if not task.checks:
        yield CheckSeries(task, schema.ConfirmedChecks(checks={}))
        return
    series, name = CheckSeries(task, schema.ConfirmedChecks(checks={})), f"{task.name}-{mixture}"
    worktree = temporary_worktree(task.opened.run, name, commit, is_released=lambda: series.checked.released)
    async with worktree as workspace:
        checking = task.checking(workspace, mixture, proved or {})
        request = schema.ConfirmChecksInput(checking=checking, checks=await _run_round(task, checking))
        request.tally = task.tally(series.checked) if mixture == "checks" and not task.scenes else None
        series.checked, series.request = await _confirm(request), request
        yield series


async def observe(task: schema.VerifyTask, checked: schema.ConfirmedChecks) -> schema.TallyInput:
    """Gather the rest of the evidence: the checks on both mixtures with the base, and the screenshots."""

    async def mixed(commit: str, mixture: schema.Mixture) -> dict[str, Ref]:
        async with first_run(task, commit, mixture, checked.checks) as series:
            await series.rerun()
        return series.checked.checks

    tally, original, without = task.tally(checked), checked.original_commit, checked.commit_without_change
    if original and without and checked.takes_turns:
        tally.originals = await mixed(original, "original")
        tally.without_change = await mixed(without, "without-change")
    elif original and without:
        both = mixed(original, "original"), mixed(without, "without-change")
        tally.originals, tally.without_change = await together(both)
    elif original:
        tally.originals = await mixed(original, "original")
    tally.sights = {scene: await _screenshot(task, scene) for scene in task.scenes}
    return tally


async def guard(task: schema.VerifyTask, tally: schema.TallyInput, judged: Ref | None = None) -> Verdict:
    if tally.checked.verdict and not judged:
        return tally.checked.verdict
    request = tally.model_copy(update={"judged": judged})
    return await call(schema.TALLY_CHECKS, request, "guard against tampering", task.opened.run.queue)


async def _run_round(task: schema.VerifyTask, checking: schema.CheckContext) -> dict[str, Ref]:
    results = {}
    for criterion in checking.criteria:
        check = schema.CheckCall(checking=checking, criterion=criterion)
        summary = f"{checking.title}: {task.checks[criterion]}"
        checked = await call(schema.RUN_CHECK, check, summary, checking.workspace.queue)
        # A child may be asked to check for what only its siblings' work will bring.
        stops = checked.stops or (task.baseline and task.opened.run.is_root)
        if checked.unrunnable and stops and not checking.rerun:
            raise ApplicationError(checked.unrunnable, non_retryable=True)
        results[criterion] = checked.result
    return results


async def _confirm(request: schema.ConfirmChecksInput) -> schema.ConfirmedChecks:
    queue = request.checking.workspace.queue
    return await call(schema.CONFIRM_CHECKS, request, "rerun checks, if any is in doubt", queue)


async def _screenshot(task: schema.VerifyTask, scene: str) -> Ref:
    """Capture a scene in its own worktree, so that it shows nothing that another command left behind."""
    async with temporary_worktree(task.opened.run, f"{task.name}-scene-{scene}", task.commit) as workspace:
        asked, label = schema.SceneCall(workspace=workspace, scene=scene), f"screenshot: {task.scenes[scene]}"
        return (await call(schema.TAKE_SCREENSHOTS, asked, label, workspace.queue)).result
