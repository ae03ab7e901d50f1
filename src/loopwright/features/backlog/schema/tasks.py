"""A backlog's tasks, as its status shows them."""

from loopwright.domain.common.base import Record
from loopwright.domain.runs.fates import Fate

QUEUED = "queued"


class TaskStatus(Record):
    """One task. Once it has been sent back, this tells of its newest revision."""

    title: str
    id: str | None = None
    """The id of its goal. A task that has not begun has none."""
    status: str = QUEUED
    branch: str | None = None
    reason: str = ""
    cost_usd: float = 0.0
    fate: Fate | None = None

    @property
    def can_land(self) -> bool:
        return self.status == "verified" and self.fate == "open"
