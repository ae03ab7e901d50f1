"""A routine's firings, and the activities of the `Routine` workflow."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from loopwright.domain.common.base import Record
from loopwright.domain.common.names import Activity
from loopwright.domain.runs.requests import AnyRequest, VerifyRequest
from loopwright.domain.runs.status import Ending, RunStatus
from loopwright.features.routines.schema.definitions import Trigger

Fate = Literal["started", "queued", "skipped"]
Refusal = Literal["paused", "full", "rate"]


class FiringInput(Record):
    """The input of the `Routine` workflow. A schedule gives no id."""

    routine: str
    id: str | None = None


class Arrival(FiringInput):
    execution: str
    due: datetime


class Admission(Record):
    id: str
    refusal: str | None = None
    wait: float | None = None
    """The firing is to ask again after this many seconds, or when it is woken."""
    reason: str = ""
    """Why it waits."""
    ending: Ending | None = None
    """Its workflow was reset, and the run that it had started has ended so."""
    reuses_id: bool = False
    """Its workflow was reset after a recheck that failed, so its run is still to come."""
    time_limit: float | None = None
    """It may take this many seconds to fetch its branch."""


class Firing(Record):
    id: str
    """The firing's run has the same id."""
    routine: str
    trigger: Trigger
    at: datetime
    """When the firing came, or was due."""
    state: Literal["queued", "skipped", "admitted", "ended"] = "queued"
    refusal: Refusal | None = None
    """Its sender was told that it was not taken, and so may send the same key again."""
    retry_after: int = 0
    """If it was refused for the rate, there was room again after this many seconds."""
    workflow: str = ""
    """The id of its workflow, where a schedule chose that."""
    execution: str = ""
    """This is set once its workflow has taken it up."""
    retrying: str = ""
    """The fault that keeps it from fetching its branch."""
    admitted_at: datetime | None = None
    note: str = ""
    ending: Ending | None = None
    paused_it: bool = False
    work: str = ""
    """A key shared by firings that one fix would serve."""

    @property
    def workflow_id(self) -> str:
        return self.workflow or f"routine/{self.id}"

    @property
    def is_live(self) -> bool:
        return self.state in ("queued", "admitted")

    @property
    def fate(self) -> Fate:
        return self.state if self.state == "queued" or self.state == "skipped" else "started"

    def skip(self, why: str) -> None:
        self.state, self.note = "skipped", f"Skipped. {why}"

    def refuse(self, refusal: Refusal, why: str) -> None:
        """Keep the firing for the counts, but not its text, with which a flood could fill the store."""
        self.skip(why)
        self.refusal, self.trigger = refusal, self.trigger.model_copy(update={"text": ""})

    def status(self, run: RunStatus | None) -> RunStatus:
        """Report an ending only once the firing has one, since a second run may follow a recheck."""
        if run and not (run.ended or self.ending):
            return run
        status = RunStatus(id=self.id, step=self.state, reason=self.note, started_at=self.at)
        status.goal = f"A firing of the routine {self.routine}"
        status.next_step = f"loopwright routine history {self.routine}"
        if self.is_live:
            status.reason, status.next_step = self.retrying or self.note, f"loopwright wait {self.id}"
        elif self.state == "skipped":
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
class Queue:
    """How a routine's firings stand."""

    working: list[str] = field(default_factory=list)
    """The firings that hold a place. One whose run is paused, or asks a person, holds none."""
    waiting: dict[str, str] = field(default_factory=dict)
    """The source of each queued firing, oldest first."""
    in_the_last_hour: int = 0
    last_scheduled: datetime | None = None
    """When a scheduled firing was last admitted."""


class Tally(Record):
    """How many of a routine's firings started or were skipped in some span, and how many are queued now."""

    started: int = 0
    queued: int = 0
    skipped: int = 0

    def __str__(self) -> str:
        return f"{self.started} started, {self.queued} queued, {self.skipped} skipped"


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
WAKE = "_wake"

ADMIT_FIRING = Activity[Arrival, Admission]("admit_firing")
SETTLE_FIRING = Activity[FiringResult, SettledFiring]("settle_firing")
ANNOUNCE_FIRING = Activity[str, None]("announce_firing")
PREPARE_LAUNCH = Activity[str, Launch]("prepare_launch")
