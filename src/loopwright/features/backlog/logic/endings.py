"""How the tasks that never began stand, and how a backlog ends."""

import graphlib
from collections.abc import Collection, Sequence

from loopwright.domain.common.text import one_line, plural, with_full_stop
from loopwright.domain.runs.status import Ending
from loopwright.features.backlog.schema.tasks import QUEUED, TaskStatus

NOT_BEGUN = Ending(status="blocked", reason="It has not begun. Running the backlog again starts it.")
CUT_OFF = Ending(status="cancelled", reason="The backlog ended before it began.")
TOO_LATE = Ending(status="blocked", reason="It was added as the backlog ended. Running that again starts it.")
ON_UNCOMMITTED = Ending(
    status="blocked",
    reason="What it comes after began from uncommitted edits, which a pull request would publish. "
    "Merge that first.",
)

_MOST_NAMED = 10


def hold_up(tasks: Sequence[TaskStatus], unable: Collection[int], otherwise: Ending) -> None:
    """Say why each queued task waits for its owner. Those that are `unable` to start end as `otherwise`."""
    order = graphlib.TopologicalSorter({number: task.after for number, task in enumerate(tasks, 1)})
    for number in order.static_order():
        if (task := tasks[number - 1]).status != QUEUED:
            continue
        if cause := next((each for each in task.after if tasks[each - 1].holds_up), None):
            task.status, task.reason = (
                "blocked",
                f"It comes after task {cause}, which {_end(tasks[cause - 1])}.",
            )
        elif number in unable:
            task.status, task.reason = otherwise.status, otherwise.reason


def _end(task: TaskStatus) -> str:
    if task.is_unfinished:
        return "is still being worked on"
    if task.is_done:
        return "could not be published" if task.fate != "discarded" else "was discarded"
    if task.asks:
        return "asks a question"
    return "has not begun" if task.status == "blocked" and not task.id else f"ended as {task.status}"


def held_up_by_conflicts(files: Sequence[str]) -> Ending:
    reason = (
        f"The tasks that it comes after conflict in {one_line(', '.join(files), 300)}. "
        "Land and merge them, then run the backlog again."
    )
    return Ending(status="blocked", reason=reason)


def backlog_ending(tasks: Sequence[TaskStatus], before: Ending | None = None) -> Ending:
    """A failed backlog takes the status of its first own failure. `before` holds while revisions decide."""
    if not tasks:
        return Ending(status="completed", reason="There was nothing to do.")
    rest = {number: task for number, task in enumerate(tasks, 1) if not task.succeeded}
    reason = f"{len(tasks) - len(rest)} of {plural(len(tasks), 'task')} succeeded"
    gone = sum(task.succeeded and task.fate == "discarded" for task in tasks)
    reason += f", but {gone} of those {'was' if gone == 1 else 'were'} discarded." if gone else "."
    if earlier := sum(task.earlier for task in tasks):
        reason += f" Another backlog ran {earlier} of the {len(tasks)}."
    if not rest:
        return Ending(status="completed", reason=reason)
    named = ", ".join(f"task {number} {_end(task)}" for number, task in list(rest.items())[:_MOST_NAMED])
    reason += f" Of the rest, {named}{', and more' if len(rest) > _MOST_NAMED else ''}."
    ended = [task for task in rest.values() if not task.is_unfinished]
    status = next(
        filter(None, map(_own_failure, ended)), before.status if before and not ended else "blocked"
    )
    return Ending.model_validate({"status": status, "reason": reason})


def _own_failure(task: TaskStatus) -> str | None:
    """What only waits for the owner must neither pause a routine nor hide a failure that it buys nightly."""
    if task.is_done:
        return "error"
    return None if task.earlier or (task.status == "blocked" and not task.id) else task.status


def verdict_line(number: int, ending: Ending) -> str:
    why = "" if ending.succeeded else f". {with_full_stop(ending.reason)}"
    return f"task {number}: {ending.status}{why}"
