"""The tools that an editor's agent gets. These docstrings and descriptions are what that agent reads.

An argument that is not listed here is refused, so a new field of a request is never offered by accident.
"""

from typing import Annotated, Any

from pydantic import ConfigDict, Field, field_validator

from loopwright.domain.common.base import Duration, UserInput
from loopwright.domain.runs.options import Count, Dollars
from loopwright.domain.runs.requests import Text
from loopwright.features.backlog.schema.workflow import MOST_TASKS

_MOST_CHECKS = 20
LONGEST_WAIT = 50  # Editors give up on a tool call after a minute.

RunId = Annotated[str, Field(min_length=1, max_length=300, description="The id of a run, or of a task.")]
Checks = Annotated[
    list[Text],
    Field(
        max_length=_MOST_CHECKS,
        description="Shell commands that must exit 0 once the work is done, such as `pytest -q tests/dates`. "
        "They run in a sandbox, as well as any checks that the user has configured.",
    ),
]


class Arguments(UserInput):
    model_config = ConfigDict(strict=True)

    @field_validator("*", mode="before")
    @classmethod
    def _whole(cls, value: Any) -> Any:
        """JSON Schema counts 2.0 as an integer, and some editors write every number so."""
        if isinstance(value, list):
            return list(map(cls._whole, value))
        return int(value) if isinstance(value, float) and value.is_integer() else value


class Start(Arguments):
    repo: str | None = Field(None, description="Only if this server has several repositories: which one.")
    include_uncommitted: bool = Field(
        True, description="Start from the files as they are saved now. With false, start from HEAD."
    )
    budget: Dollars | None = Field(None, description="Dollars. It can only lower the user's own limit.")
    max_iterations: Count | None = Field(None, description="Tries. It can only lower the user's own limit.")
    timeout: Duration | None = Field(None, description="Such as 2h. It can only lower the user's own limit.")


class StartGoal(Start):
    """Hand one well-defined coding task to loopwright. It works in the background, in a sandbox and on a new
    branch, until the checks pass and an independent verifier agrees. It spends the user's money and takes
    minutes to hours. It returns an id at once, and does not change the code in the working tree."""

    goal: Text = Field(
        description="What must be true when it is done. Its agent cannot see this conversation, so include "
        "the files, constraints and decisions that matter."
    )
    checks: Checks = []


class Task(Arguments):
    title: Text = Field(description="One line. It names the task's branch.")
    details: str = Field("", description="All that an agent needs who has not seen this conversation.")
    checks: Checks = []
    after: list[int | str] = Field(
        [], description="Earlier work that it builds on: tasks' titles, or their places counted from 1."
    )


class StartBacklog(Start):
    """Hand several separate tasks to loopwright, under one budget. Each is a goal with its own branch and id.
    A task that fails holds up only those after it. It spends the user's money, and returns an id at once."""

    tasks: list[Task] = Field(min_length=1, max_length=MOST_TASKS)
    task_budget: Dollars | None = Field(
        None, description="Dollars for each task. By default each gets an equal share of the budget."
    )


class ListRuns(Arguments):
    """List this repository's runs: first those that wait for the user, then the newest."""

    limit: int = Field(20, ge=1, le=50)


class GetStatus(Arguments):
    """Show how a run stands: its status, criteria, changed files, cost, a backlog's tasks, and what to do
    next. For a run that was sent back, it shows the newest revision."""

    id: RunId
    wait_seconds: float = Field(
        0, ge=0, le=LONGEST_WAIT, description="First wait up to this long for it to end or to need the user."
    )


class GetDiff(Arguments):
    """Show a run's change so far as a unified diff, one page at a time."""

    id: RunId
    offset: int = Field(0, ge=0, description="The `next_offset` of the page before.")


class SendBack(Arguments):
    """Send an ended goal or task back to work on the same branch, with feedback that the result must then
    meet, or with the user's answer to its question. It spends what is left of the run's budget, and returns a
    new id at once. It approves nothing."""

    id: RunId
    feedback: Text = Field(description="What to change.")


TOOLS: dict[str, type[Arguments]] = {
    "start_goal": StartGoal,
    "start_backlog": StartBacklog,
    "list_runs": ListRuns,
    "get_status": GetStatus,
    "get_diff": GetDiff,
    "send_back": SendBack,
}
READ_ONLY = (ListRuns, GetStatus, GetDiff)
