"""What needs the owner, across repositories, in order of need."""

from datetime import datetime

from loopwright.domain.common.base import Record
from loopwright.domain.runs.status import ApprovalRequest


class InboxItem(Record):
    """One run, or one task of a backlog. Of a chain, it is the newest revision."""

    id: str
    kind: str
    status: str
    title: str
    repo: str
    root: str | None = None
    """The id of the run that it is part of, which takes its controls."""
    detail: str = ""
    """Its question, its proof in a sentence, why it failed, or what it is doing."""
    requests: list[ApprovalRequest] = []
    next_step: str = ""
    branch: str | None = None
    pull_request: str | None = None
    files: int = 0
    added: int = 0
    removed: int = 0
    cost_usd: float = 0.0
    at: datetime
    """When it ended, or else began."""
    can_land: bool = False
    can_continue: bool = False


class Section(Record):
    items: list[InboxItem] = []
    total: int = 0


class Inbox(Record):
    waiting: Section = Section()
    ready: Section = Section()
    failed: Section = Section()
    running: Section = Section()
    repos: list[str] = []
    """All that have a run, the most recent first, whatever the filter."""
    to_approve: dict[str, int] = {}
    """By repository, how many changes to memory wait for a person."""
    spent_today_usd: float = 0.0
    daily_budget_usd: float | None = None
