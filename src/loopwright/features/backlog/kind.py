"""The `backlog` kind of run."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING

from loopwright.adapters.host.kinds import RunKind, StatusView
from loopwright.adapters.host.rivals import check_named_maker
from loopwright.adapters.store.fates import Fates, chain_of
from loopwright.domain.common.base import Ref
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import StyledLine, dollars, one_line, plural
from loopwright.domain.llm.models import to_dollars
from loopwright.domain.runs.schema import child_key
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import LIVE, SUCCESS, RunStatus
from loopwright.domain.verify.rubrics.reading import criteria_in_goal
from loopwright.features.backlog.logic import task_name
from loopwright.features.backlog.schema.tasks import QUEUED, TaskStatus
from loopwright.features.backlog.schema.workflow import BacklogRequest, UnstartedTask

if TYPE_CHECKING:
    from loopwright.adapters.store.database import Tx

_UNFINISHED = (QUEUED, *LIVE)


class BacklogKind(RunKind[BacklogRequest]):
    request_type = BacklogRequest

    def prepare(self, request: BacklogRequest, spec: Spec) -> None:
        if spec.publication and spec.publication.pull_request:
            raise LoopwrightError(
                "A backlog opens no pull request. `loopwright land ID --pr` opens one for a task, or for all."
            )
        if request.task_budget and request.task_budget > spec.options.budget:
            raise LoopwrightError(
                f"`task_budget` is over the whole backlog's `budget` of {dollars(spec.options.budget)}. "
                "Lower the one, or raise the other."
            )
        for number, task in enumerate(request.tasks, 1):
            try:
                criteria_in_goal(task.goal)
                if task.maker:
                    check_named_maker(spec, task.maker)
            except LoopwrightError as error:
                raise LoopwrightError(f"In task {number}: {error}") from None

    def fill_status(self, tx: Tx, key: str, status: RunStatus, submission: Ref | None) -> None:
        request, fates = tx.records.spec(key).request, Fates(tx)
        assert isinstance(request, BacklogRequest)
        unstarted = {each.number: each.ending for each in tx.results.all(key, UnstartedTask)}
        for number, task in enumerate(request.tasks, 1):
            shown, own = TaskStatus(title=one_line(task.title, 200)), child_key(key, task_name(number))
            if tx.records.exists(own):
                chain = chain_of(tx, own)
                run, work = chain[-1], fates.work(own)
                shown.id, shown.status, shown.branch, shown.reason = (
                    run.id,
                    run.status,
                    run.branch,
                    run.reason,
                )
                shown.fate = fates.of(work).fate if work and run.ended else None
                shown.cost_usd = to_dollars(tx.ledger.account(own).spent)
            elif ending := unstarted.get(number):
                shown.status, shown.reason = ending.status, ending.reason
            elif status.ended:
                shown.status, shown.reason = "cancelled", "The backlog ended before it began."
            shown.reason = one_line(shown.reason, 700)
            status.tasks.append(shown)

    def view(self, run: RunStatus, width: int) -> StatusView:
        ended = sum(task.status not in _UNFINISHED for task in run.tasks)
        return StatusView(
            progress=f"{ended} of {plural(len(run.tasks), 'task')} ended",
            work_done=plural(len(run.tasks), "task"),
            reason=run.reason,
            lines=[line for number, task in enumerate(run.tasks, 1) for line in _lines(number, task)],
            shows_children=False,
        )

    def next_step(self, run: RunStatus) -> str:
        steps = []
        if ready := sum(task.can_land for task in run.tasks):
            steps.append(f"loopwright land {shlex.quote(run.id)} lands {plural(ready, 'verified task')}")
        for task in run.tasks:
            if task.id and task.status not in (*SUCCESS, *LIVE) and task.fate in (None, "open"):
                steps.append(f'loopwright continue {shlex.quote(task.id)} "FEEDBACK" sends a task back')
                break
        if not steps and any(not task.id for task in run.tasks):
            return "Start the tasks that never began, as goals or as another backlog."
        return "; ".join(steps) or "Nothing to merge."


KIND = BacklogKind()


def _lines(number: int, task: TaskStatus) -> list[StyledLine]:
    mark, style = ("✓", "green") if task.status in SUCCESS else ("✗", "red")
    if task.status in _UNFINISHED:
        mark, style = "·", ""
    place = task.branch if task.fate in (None, "open") else task.fate
    facts = "  ".join(filter(None, (task.id, place, task.id and dollars(task.cost_usd))))
    below = filter(None, (facts, "" if task.status in SUCCESS else task.reason))
    return [(f"{mark} {number}. {task.title}: {task.status}", style), *((f"    {t}", "dim") for t in below)]
