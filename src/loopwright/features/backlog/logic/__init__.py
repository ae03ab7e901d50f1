"""What each task of a backlog is asked for."""

import re
from collections.abc import Sequence
from typing import Any

from loopwright.domain.common.secrets import mask
from loopwright.domain.runs.requests import GoalRequest, within_limit
from loopwright.domain.runs.revisions import inherited_fields
from loopwright.domain.runs.spec import Spec
from loopwright.domain.workspace.check_folders import in_folder
from loopwright.features.backlog.schema.workflow import Task

_LONGEST_BRANCH = 48


def task_name(number: int) -> str:
    return f"task-{number}"


def branch_for(title: str, number: int) -> str:
    """Name a branch by the first whole words of the title."""
    name = ""
    for word in re.findall(r"\w+", re.sub("['’]", "", mask(title).lower())):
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
        issue=task.issue,
        require_approval=backlog.options.require_approval or None,
    )


def asked_again(backlog: Spec, tasks: Sequence[Task]) -> dict[str, Any]:
    """Return the options that run a backlog's list again. Guessed checks are guessed anew."""
    kept = inherited_fields(backlog)
    if backlog.checks_notice:
        kept.pop("checks", None)
    own = {"base", "include_uncommitted", "context", "delegated", "source", "task_budget"}
    return kept | backlog.request.model_dump(include=own) | {"tasks": tasks}
