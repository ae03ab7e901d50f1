"""What each task of a backlog is asked for, and how the backlog ends."""

import re
from collections.abc import Sequence

from loopwright.domain.common.secrets import mask
from loopwright.domain.common.text import one_line, plural, with_full_stop
from loopwright.domain.runs.requests import GoalRequest, within_limit
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import Ending
from loopwright.domain.workspace.check_folders import in_folder
from loopwright.features.backlog.schema.workflow import Task

_LONGEST_BRANCH = 48
_MOST_NAMED = 10


def task_name(number: int) -> str:
    return f"task-{number}"


def branch_for(title: str, number: int) -> str:
    """Name a branch by the first whole words of the title."""
    name = ""
    for word in re.findall(r"[a-z0-9_]+", mask(title).lower()):
        if len(name) + len(word) > _LONGEST_BRANCH:
            break
        name += f"{word}-"
    return name.removesuffix("-") or task_name(number)


def goal_for(task: Task, backlog: Spec) -> GoalRequest:
    """The checks that somebody named hold for every task. Guessed ones give way to a task's own."""
    shared = [] if task.checks and backlog.checks_notice else backlog.options.checks
    own = [in_folder(check, backlog.site.folder) for check in task.checks]
    return GoalRequest(
        **backlog.restated() | {"goal": task.goal, "checks": within_limit([*shared, *own])},
        maker=task.maker,
        require_approval=backlog.options.require_approval or None,
    )


def held_up_by(number: int, ending: Ending) -> Ending:
    return Ending(status="blocked", reason=f"It comes after task {number}, which ended as {ending.status}.")


def held_up_by_conflicts(files: Sequence[str]) -> Ending:
    reason = (
        f"The tasks that it comes after conflict in {one_line(', '.join(files), 300)}. "
        "Land them, then start it as a goal."
    )
    return Ending(status="blocked", reason=reason)


def backlog_ending(endings: Sequence[Ending]) -> Ending:
    """`endings` are in the order of the tasks. A failed backlog takes the status of its first failed task."""
    failed = {number: each for number, each in enumerate(endings, 1) if not each.succeeded}
    count = f"{len(endings) - len(failed)} of {plural(len(endings), 'task')} succeeded."
    if not failed:
        return Ending(status="completed", reason=count)
    named = ", ".join(
        f"task {number} as {each.status}" for number, each in list(failed.items())[:_MOST_NAMED]
    )
    more = ", and more" if len(failed) > _MOST_NAMED else ""
    return Ending(status=failed[min(failed)].status, reason=f"{count} The rest ended: {named}{more}.")


def verdict_line(number: int, ending: Ending) -> str:
    why = "" if ending.succeeded else f". {with_full_stop(ending.reason)}"
    return f"task {number}: {ending.status}{why}"
