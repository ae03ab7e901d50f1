"""The `backlog` kind of run."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING, Any

from loopwright.adapters.host.kinds import RunKind, StatusView
from loopwright.adapters.host.rivals import check_named_maker
from loopwright.domain.common.base import Ref
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import StyledLine, dollars, plural
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import RunStatus
from loopwright.domain.verify.rubrics.reading import criteria_in_goal
from loopwright.features.backlog.io.reading import (
    backlogs_showing,
    discarded_under,
    goals_shown,
    statuses,
    tasks_given,
)
from loopwright.features.backlog.logic import asked_again
from loopwright.features.backlog.logic.endings import CUT_OFF, NOT_BEGUN, backlog_ending
from loopwright.features.backlog.schema.stored import Tally
from loopwright.features.backlog.schema.tasks import TaskStatus
from loopwright.features.backlog.schema.workflow import BacklogRequest, Task
from loopwright.features.publishing.schema.posts import Post

if TYPE_CHECKING:
    from loopwright.adapters.store.database import Tx


class BacklogKind(RunKind[BacklogRequest]):
    request_type = BacklogRequest

    def prepare(self, request: BacklogRequest, spec: Spec) -> None:
        if request.task_budget and request.task_budget > spec.options.budget:
            raise LoopwrightError(
                f"`task_budget` is over the whole backlog's `budget` of {dollars(spec.options.budget)}. "
                "Lower the one, or raise the other."
            )
        for number, task in enumerate(request.tasks, 1):
            try:
                check_task(task, spec)
            except LoopwrightError as error:
                raise LoopwrightError(f"In task {number}: {error}") from None
        spec.untrusted |= any(task.issue is not None for task in request.tasks)

    def uncommitted_warning(self, files: str) -> str:
        return (
            f"The list is read as it is, but its tasks start without your uncommitted changes to {files}. "
            "--include-uncommitted takes them in."
        )

    def runs_shown(self, tx: Tx, key: str) -> list[str]:
        return list(goals_shown(tx, key).values())

    def run_shown_as(self, tx: Tx, key: str, name: str) -> str | None:
        return goals_shown(tx, key).get(name)

    def discarded_under(self, tx: Tx, part: str) -> list[str]:
        return discarded_under(tx, part)

    def runs_showing(self, tx: Tx, key: str, child: str) -> list[str]:
        return backlogs_showing(tx, key, child)

    def asked_again(self, tx: Tx, key: str) -> dict[str, Any]:
        return asked_again(tx.records.spec(key), tasks_given(tx, key))

    def fill_status(self, tx: Tx, key: str, status: RunStatus, submission: Ref | None) -> None:
        tally = tx.results.get(key, Tally) if status.ended else None
        # A cancel or a time limit may have ended it, and then no revision changes its status.
        tallied = tally.ending if tally and status.reason.startswith(tally.ending.reason) else None
        status.tasks = statuses(tx, key, (NOT_BEGUN if tallied else CUT_OFF) if status.ended else None)
        if tallied:
            now = backlog_ending(status.tasks, tallied)
            status.status, status.reason = now.status, now.reason + status.reason[len(tallied.reason) :]
        asking = {request.asked_by: request for request in status.requests}
        for number, task in enumerate(status.tasks, 1):
            if task.id and (request := asking.get(task.id)):
                task.status, task.reason, task.request = "waiting", request.question, request.id
                request.question = f"Task {number}, {task.title}: {request.question}"
            if task.pull_request and not task.earlier:
                status.published.append(Post(kind="pull_request", url=task.pull_request, branch=task.branch))

    def view(self, run: RunStatus, width: int) -> StatusView:
        ended = sum(not task.is_unfinished for task in run.tasks)
        return StatusView(
            progress=f"{ended} of {plural(len(run.tasks), 'task')} ended",
            work_done=plural(len(run.tasks), "task"),
            reason=run.reason,
            lines=[line for number, task in enumerate(run.tasks, 1) for line in _lines(number, task)],
            shows_children=False,
        )

    def next_step(self, run: RunStatus) -> str:
        steps, name = [], shlex.quote(run.id)
        if proposed := sum(task.can_land and bool(task.pull_request) for task in run.tasks):
            steps.append(f"Review {plural(proposed, 'pull request')}")
        if (ready := sum(task.can_land and not task.holds_discarded for task in run.tasks)) > proposed:
            steps.append(f"loopwright land {name} lands {plural(ready, 'verified task')}")
        left = [task for task in run.tasks if not (task.succeeded or task.retried_by)]
        if asking := next((task.id for task in left if task.asks), None):
            steps.append(f'loopwright continue {shlex.quote(asking)} "YOUR ANSWER" answers a question')
        if short := next((task.id for task in left if task.status == "out_of_budget"), None):
            steps.append(f"loopwright continue {shlex.quote(short)} --budget USD goes on where it ran out")
        if running := next((task.id for task in run.tasks if task.is_unfinished and task.id), None):
            steps.append(f"loopwright wait {shlex.quote(running)}")
        if asking and any(not task.id and not task.starts_again for task in run.tasks):
            steps.append(f"then loopwright continue {name} starts the tasks that it held up")
        elif any(task.starts_again or task.unpublished for task in run.tasks):
            steps.append(f"loopwright continue {name} tries the tasks that are left")
        elif left and not (asking or running):
            steps.append(
                "Send the other tasks back with loopwright continue, reword them, or take them off the list"
            )
        return "; ".join(steps) or "Nothing to merge."


KIND = BacklogKind()


def check_task(task: Task, backlog: Spec) -> None:
    """Raise for a task that could not start."""
    criteria_in_goal(task.goal)
    if task.maker:
        check_named_maker(backlog, task.maker)


def _lines(number: int, task: TaskStatus) -> list[StyledLine]:
    mark, style = ("✓", "green") if task.succeeded else ("✗", "red")
    if task.request or (task.asks and not task.retried_by):
        mark, style = "?", "yellow"
    elif task.is_unfinished or task.fate == "discarded":
        mark, style = "·", ""
    place = task.pull_request or task.branch if task.fate in (None, "open") else None
    facts = "  ".join(
        filter(None, (task.id, place, "earlier" if task.earlier else task.id and dollars(task.cost_usd)))
    )
    below = filter(None, (facts, task.trouble))
    return [(f"{mark} {number}. {task.title}: {task.state}", style), *((f"    {t}", "dim") for t in below)]
