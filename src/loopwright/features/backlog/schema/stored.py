"""What the store keeps of a backlog, beside the records of its tasks' goals."""

from loopwright.domain.common.base import Record
from loopwright.domain.common.names import StoredResult
from loopwright.domain.runs.options import Allowance
from loopwright.domain.runs.status import Ending
from loopwright.features.backlog.schema.workflow import Task


class Place(Record):
    backlog: str
    number: int


class Claim(StoredResult):
    """The backlog that last took a task on. It is kept under the task's name and wording, not under a run."""

    stored_kind = "TaskClaim"

    place: Place


class Mention(StoredResult):
    """A backlog that lists a task, and so may show another's goal. It is kept under the task's name."""

    stored_kind = "TaskMention"

    place: Place


class ListedTask(StoredResult):
    """One task of one backlog, whether the request gave it or it was added."""

    stored_kind = "ListedTask"

    number: int
    task: Task
    name: str
    wording: str
    """Its claim is kept under these two."""
    after: list[int]
    worked_at: Place | None
    """Where its goal runs: here, or in an earlier backlog. A task that could not be taken on has none."""
    allowance: Allowance | None = None
    """Only a task that this backlog runs has one."""
    branch: str = ""
    retries: str = ""
    """The key of the last run of an earlier goal that failed at it."""
    ending: Ending | None = None
    """How it ended, if its goal has no record to say so."""
    unpublished: list[str] = []
    """Why this backlog could not open the pull request of an earlier result."""


class Tally(StoredResult):
    """The ending that a backlog's tasks gave it. Their revisions may give it another."""

    stored_kind = "BacklogTally"

    ending: Ending
