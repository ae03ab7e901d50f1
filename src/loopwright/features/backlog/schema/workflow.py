"""A backlog's request and its activities."""

import graphlib
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictInt, ValidationError, model_validator

from loopwright.domain.agent.makers import MakerName
from loopwright.domain.common.base import Record, UserInput, explain
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.names import Activity
from loopwright.domain.common.text import one_line, unix_lines
from loopwright.domain.runs.options import Dollars
from loopwright.domain.runs.requests import MAX_TEXT, MOST_CHECKS, RunInput, Text
from loopwright.domain.runs.schema import ChildTask
from loopwright.domain.runs.status import Ending
from loopwright.features.publishing.schema.issues import issue_name
from loopwright.features.publishing.schema.workflow import PublishInput

MOST_TASKS = 100
_UNNAMED = "Work through a backlog"


class Task(UserInput):
    """One goal of a backlog. A plain string is a title, with any details on its further lines."""

    title: Annotated[Text, Field(max_length=500)]
    details: Annotated[str, Field(max_length=MAX_TEXT - 1000, pattern=r"^[^\x00]*$")] = ""
    section: Annotated[str, Field(max_length=300, pattern=r"^[^\x00\n]*$")] = ""
    """The headings that it stands under. They are context, so a task that moves has not changed."""
    checks: Annotated[list[Text], Field(max_length=MOST_CHECKS)] = []
    """These must pass as well as the backlog's."""
    after: Annotated[list[StrictInt | str], Field(max_length=MOST_TASKS)] = []
    """It starts from the results of these tasks, named by their titles or their places, counted from 1."""
    maker: MakerName | None = None
    issue: StrictInt | str | None = None
    """A GitHub issue to resolve, by its number or URL. `title` then only labels it, and no agent reads it."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        if isinstance(given, str):
            title, _, details = unix_lines(given).strip().partition("\n")
            return {"title": title, "details": details}
        if not isinstance(given, dict) or given.get("issue") is None:
            return given
        if not (name := issue_name(given["issue"])):
            raise ValueError("`issue` must be an issue's number, such as 12, or its URL on GitHub")
        return {"title": f"Resolve issue #{name.number}"} | given

    @property
    def subject(self) -> str:
        """Return the title, but none of an issue's words, since branches and memory are made from this."""
        name = issue_name(self.issue)
        return f"Resolve issue #{name.number}" if name else self.title.strip()

    @property
    def goal(self) -> str:
        goal = f"{self.subject}\n\n{self.details}".strip()
        return f"{goal}\n\nThis task is listed under “{self.section}”." if self.section else goal


def read_task(given: object) -> Task:
    if not isinstance(given, str | dict | Task):
        raise LoopwrightError("A task is its title as a string, or an object with a `title` or an `issue`.")
    try:
        return Task.model_validate(given)
    except ValidationError as error:
        raise LoopwrightError(explain(error, Task)) from None


class BacklogRequest(RunInput):
    workflow = "Backlog"

    kind: Literal["backlog"] = "backlog"
    goal: Text = _UNNAMED
    """What lists call it. By default that is its tasks' titles."""
    tasks: Annotated[list[Task], Field(max_length=MOST_TASKS)]
    source: str | None = None
    """The file that `tasks` were read from, by its whole path or from the repository's root."""
    task_budget: Dollars | None = None
    """The most that one task may spend. By default each gets an equal share of `budget`."""

    @model_validator(mode="after")
    def _is_in_order(self) -> Self:
        self.prerequisites()
        if self.goal == _UNNAMED and self.tasks:
            self.goal = "Backlog: " + "; ".join(one_line(task.subject, 200) for task in self.tasks)
        return self

    def prerequisites(self) -> dict[int, list[int]]:
        return prerequisites(self.tasks)


def prerequisites(tasks: Sequence[Task]) -> dict[int, list[int]]:
    """Map each task's number, counted from 1, to those that it comes after. Raise if there is no order."""
    numbers: dict[int | str, int] = {}
    for number, task in enumerate(tasks, 1):
        if plain(task.subject) in numbers:
            raise ValueError(f"Two tasks are called {one_line(task.subject)!r}. Give each its own title")
        numbers |= {plain(task.subject): number, number: number}
    labels = {plain(task.title): number for number, task in enumerate(tasks, 1)}
    numbers = labels | {str(number): number for number in numbers.values()} | numbers  # A title wins.

    def number_of(name: int | str) -> int:
        if found := numbers.get(plain(name) if isinstance(name, str) else name):
            return found
        raise ValueError(f"`after` names {name!r:.100}, which is not a task's title or number")

    after = {number: sorted(set(map(number_of, task.after))) for number, task in enumerate(tasks, 1)}
    try:
        graphlib.TopologicalSorter(after).prepare()
    except graphlib.CycleError as error:
        titles = " → ".join(one_line(tasks[number - 1].subject, 40) for number in error.args[1])
        raise ValueError(f"These tasks wait for each other: {titles}") from None
    return after


def plain(title: str) -> str:
    return " ".join(title.split()).casefold()


class Addition(Record):
    run: str
    task: Task
    known: int
    """How many tasks the workflow knows of. A retry finds one more."""
    is_late: bool = False
    """The backlog is ending, so the task is only listed."""


class Listing(Record):
    """What came of listing a backlog's tasks, or one more."""

    count: int
    said: str
    is_tainted: bool = False
    """Outsiders' words have come into a backlog that began without any."""
    to_publish: dict[int, PublishInput] = {}
    """These earlier results lack the pull request that this backlog asks for."""


class Progress(Record):
    run: str
    started: list[int]
    room: int
    """How many more tasks may start."""


class NextTasks(Record):
    tickets: dict[int, ChildTask] = {}
    watches: bool = False
    """A task waits for a goal that is no child of this backlog, so nothing will say when that ends."""
    is_held_up: bool = False
    """A task waits for one that failed, which its owner may yet send back."""


class Setback(Record):
    """What went wrong for a task, where its goal's record cannot say."""

    run: str
    number: int
    ending: Ending | None = None
    unpublished: list[str] = []


LIST_TASKS = Activity[str, Listing]("list_tasks")
ADD_TASK = Activity[Addition, Listing]("add_task")
NEXT_TASKS = Activity[Progress, NextTasks]("next_tasks")
NOTE_SETBACK = Activity[Setback, None]("note_setback")
TALLY_TASKS = Activity[str, Ending]("tally_tasks")
