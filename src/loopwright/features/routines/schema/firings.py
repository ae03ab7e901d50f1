"""A routine's firings, and the activities of the `Routine` workflow."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from loopwright.domain.common.base import Record
from loopwright.domain.common.names import Activity
from loopwright.domain.runs.requests import AnyRequest, VerifyRequest
from loopwright.domain.runs.status import Ending, RunStatus
from loopwright.features.routines.schema.definitions import Trigger


class FiringInput(Record):
    """The input of the `Routine` workflow. A schedule gives no id."""

    routine: str
    id: str | None = None


class Arrival(FiringInput):
    execution: str
    due: datetime


class Admission(Record):
    id: str
    refusal: str | None


class Firing(Record):
    id: str
    """The firing's run has the same id."""
    routine: str
    trigger: Trigger
    at: datetime
    """When the firing came, or was due."""
    state: Literal["queued", "skipped", "admitted", "ended"] = "queued"
    execution: str = ""
    admitted_at: datetime | None = None
    note: str = ""
    ending: Ending | None = None
    paused_it: bool = False
    work: str = ""
    """A key shared by firings that one fix would serve."""

    def status(self, run: RunStatus | None) -> RunStatus:
        """Report an ending only once the firing has one, since a second run may follow a recheck."""
        if run and not (run.ended or self.ending):
            return run
        status = RunStatus(id=self.id, step=self.state, reason=self.note, started_at=self.at)
        if self.state == "skipped":
            status.status, status.ended_at = "cancelled", self.at
        elif self.ending:
            status = (run or status).model_copy()
            status.status, status.reason = self.ending.status, f"{self.ending.reason} {self.note}".strip()
            status.unpublished = self.ending.unpublished
        return status


class FiringResult(Record):
    id: str
    ending: Ending
    note: str = ""


class SettledFiring(Record):
    digest: bool
    has_news: bool


@dataclass(frozen=True)
class RecentFirings:
    running: str | None = None
    """A run that is working, and neither waiting nor paused."""
    in_the_last_hour: int = 0
    last_scheduled: datetime | None = None
    """When a scheduled firing was last admitted."""


class Launch(Record):
    request: AnyRequest
    recheck: VerifyRequest | None = None
    """Verifies an open fix again. If that passes, `request` is not run."""
    recheck_note: str = ""
    unpublished: list[str] = []
    """The keys of the runs that left an open fix whose pull request could not be opened."""
    queue: str = ""
    note: str = ""


ROUTINE_WORKFLOW = "Routine"

ADMIT_FIRING = Activity[Arrival, Admission]("admit_firing")
SETTLE_FIRING = Activity[FiringResult, SettledFiring]("settle_firing")
ANNOUNCE_FIRING = Activity[str, None]("announce_firing")
PREPARE_LAUNCH = Activity[str, Launch]("prepare_launch")
