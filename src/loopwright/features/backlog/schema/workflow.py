"""A backlog's request and its activities."""

import graphlib
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictInt, model_validator

from loopwright.domain.agent.makers import MakerName
from loopwright.domain.common.base import Record, UserInput
from loopwright.domain.common.names import Activity, StoredResult
from loopwright.domain.common.text import one_line, unix_lines
from loopwright.domain.runs.options import Dollars
from loopwright.domain.runs.requests import MAX_TEXT, MOST_CHECKS, RunInput, Text
from loopwright.domain.runs.schema import ChildTask, MergeResult
from loopwright.domain.runs.status import Ending

MOST_TASKS = 100
_UNNAMED = "Work through a backlog"


class Task(UserInput):
    """One goal of a backlog. A plain string is a title, with any details on its further lines."""

    title: Annotated[Text, Field(max_length=500)]
    details: Annotated[str, Field(max_length=MAX_TEXT - 1000, pattern=r"^[^\x00]*$")] = ""
    checks: Annotated[list[Text], Field(max_length=MOST_CHECKS)] = []
    """These must pass as well as the backlog's."""
    after: Annotated[list[StrictInt | str], Field(max_length=MOST_TASKS)] = []
    """It starts from the results of these tasks, named by their titles or their places, counted from 1."""
    maker: MakerName | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        title, _, details = unix_lines(given).strip().partition("\n")
        return {"title": title, "details": details}

    @property
    def goal(self) -> str:
        return f"{self.title.strip()}\n\n{self.details}".strip()


class BacklogRequest(RunInput):
    workflow = "Backlog"

    kind: Literal["backlog"] = "backlog"
    goal: Text = _UNNAMED
    """What lists call it. By default that is its tasks' titles."""
    tasks: Annotated[list[Task], Field(min_length=1, max_length=MOST_TASKS)]
    task_budget: Dollars | None = None
    """The most that one task may spend. By default each gets an equal share of `budget`."""

    @model_validator(mode="after")
    def _is_in_order(self) -> Self:
        try:
            graphlib.TopologicalSorter(self.prerequisites()).prepare()
        except graphlib.CycleError as error:
            titles = " → ".join(one_line(self.tasks[number - 1].title, 40) for number in error.args[1])
            raise ValueError(f"These tasks wait for each other: {titles}") from None
        if self.goal == _UNNAMED:
            self.goal = "Backlog: " + "; ".join(one_line(task.title, 200) for task in self.tasks)
        return self

    def prerequisites(self) -> dict[int, list[int]]:
        """Map each task's number, counted from 1, to those of the tasks that it comes after."""
        numbers: dict[int | str, int] = {}
        for number, task in enumerate(self.tasks, 1):
            if _plain(task.title) in numbers:
                raise ValueError(f"Two tasks are called {one_line(task.title)!r}. Give each its own title")
            numbers |= {_plain(task.title): number, number: number}
        numbers = {str(number): number for number in numbers.values()} | numbers  # A title wins.

        def number_of(name: int | str) -> int:
            if found := numbers.get(_plain(name) if isinstance(name, str) else name):
                return found
            raise ValueError(f"`after` names {name!r:.100}, which is not a task's title or number")

        return {n: sorted(set(map(number_of, task.after))) for n, task in enumerate(self.tasks, 1)}


def _plain(title: str) -> str:
    return " ".join(title.split()).casefold()


class UnstartedTask(StoredResult):
    """Why a task never began. Such a task has no record of its own to say so."""

    stored_kind = "UnstartedTask"

    run: str
    number: int
    ending: Ending


class TaskTickets(Record):
    tickets: list[ChildTask]


class Prerequisites(Record):
    run: str
    tasks: list[int]


JOIN_TASKS = Activity[Prerequisites, MergeResult]("join_tasks")
BRIEF_TASKS = Activity[str, TaskTickets]("brief_tasks")
NOTE_UNSTARTED = Activity[UnstartedTask, None]("note_unstarted")
