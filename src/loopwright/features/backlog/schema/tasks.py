"""A backlog's tasks, as its status and a dry run show them."""

from typing import Literal

from loopwright.domain.common.base import Record
from loopwright.domain.runs.fates import TAKEN, Fate

QUEUED = "queued"
TASKS = "tasks"
"""This is the phase of a backlog's goals."""

Standing = Literal[
    "new", "changed", "failed", "open", "merged", "satisfied", "running", "asked", "dismissed", "held"
]
STARTS: tuple[Standing, ...] = ("new", "changed", "failed")


def holding(discarded: list[str]) -> str:
    return f"It holds the commits of {' and '.join(discarded)}, which you discarded."


class TaskStatus(Record):
    """One task. Once it has been sent back, this tells of its newest revision."""

    title: str
    id: str | None = None
    """The id of its goal. A task that has not begun has none."""
    status: str = QUEUED
    branch: str | None = None
    reason: str = ""
    cost_usd: float = 0.0
    """This includes its revisions."""
    fate: Fate | None = None
    after: list[int] = []
    """The places of the tasks that it comes after, counted from 1."""
    earlier: bool = False
    """Whether another backlog ran it, so that this one did not buy it again."""
    asks: bool = False
    """Whether `reason` is a question, which `continue` answers."""
    starts_again: bool = False
    """Whether running the list again now would start it."""
    retried_by: str | None = None
    """If it failed, the id of the goal with which a later backlog took it up."""
    holds_discarded: list[str] = []
    """The ids of the results that its own is built on, and that were discarded since."""
    request: str | None = None
    """The id of the backlog's pending request for approval, if that is this task's."""
    pull_request: str | None = None
    unpublished: list[str] = []
    """Why its pull request was not opened. With any, it has not succeeded."""

    @property
    def can_land(self) -> bool:
        return self.status == "verified" and self.fate == "open"

    @property
    def is_unfinished(self) -> bool:
        return self.status in (QUEUED, "running", "paused", "waiting")

    @property
    def is_done(self) -> bool:
        """Whether it passed, or its owner merged it anyway."""
        passed = self.status in ("verified", "already_satisfied")
        return passed or (self.fate in TAKEN and not self.is_unfinished)

    @property
    def succeeded(self) -> bool:
        return self.is_done and not self.unpublished

    @property
    def state(self) -> str:
        """Return what became of its result, or else its status."""
        return self.status if self.fate in (None, "open") or self.is_unfinished else str(self.fate)

    @property
    def trouble(self) -> str:
        """Say why it has not succeeded, or what to know before merging it."""
        if self.holds_discarded:
            return holding(self.holds_discarded)
        why = "" if self.succeeded else next(iter(self.unpublished), self.reason)
        return f"{self.retried_by} took it up again. Before that: {why}" if self.retried_by else why

    @property
    def holds_up(self) -> bool:
        """Whether the tasks after it cannot start until its owner does something."""
        return not self.is_unfinished and (not self.is_done or self.fate == "discarded")


class PlannedTask(Record):
    """What a backlog that started now would do with a task."""

    standing: Standing
    reason: str = ""
    id: str | None = None
    """The id of the earlier goal, if there is one."""
    branch: str | None = None
    """That goal's branch if the task is skipped. Else the one that it asks for, which may get a number."""
    budget_usd: float = 0.0
    """The most that it may spend."""
    is_proposed: bool = False
    """Whether it may get a pull request."""

    @property
    def starts(self) -> bool:
        return self.standing in STARTS
