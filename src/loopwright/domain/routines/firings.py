"""Which firings start a run, and when a routine gives up."""

import itertools
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from loopwright.domain.base import Model, format_duration
from loopwright.domain.routines.definitions import Applied
from loopwright.domain.routines.triggers import Trigger
from loopwright.domain.status import Ending, RunStatus
from loopwright.domain.text import digest, one_line, plural

_LATE = timedelta(minutes=5)


class Fire(Model):
    """The input of the `Routine` workflow. A schedule gives no id."""

    routine: str
    id: str | None = None


class Arrival(Fire):
    execution: str
    due: datetime


class Admission(Model):
    id: str
    refusal: str | None


class Firing(Model):
    id: str
    """Its run's too."""
    routine: str
    trigger: Trigger
    at: datetime
    """When it came, or was due."""
    state: Literal["queued", "skipped", "admitted", "ended"] = "queued"
    execution: str = ""
    admitted_at: datetime | None = None
    note: str = ""
    ending: Ending | None = None
    paused_it: bool = False
    work: str = ""
    """The same for firings that one fix would serve."""

    def status(self, run: RunStatus | None) -> RunStatus:
        """A run's ending counts once it is settled: a second run may follow the recheck of a fix."""
        if run and not (run.ended or self.ending):
            return run
        status = RunStatus(id=self.id, step=self.state, reason=self.note, started_at=self.at)
        if self.state == "skipped":
            status.status, status.ended_at = "cancelled", self.at
        elif self.ending:
            status = (run or status).model_copy()
            status.status, status.reason = self.ending.status, f"{self.ending.reason} {self.note}".strip()
        return status


class Outcome(Model):
    id: str
    ending: Ending
    note: str = ""


class Settled(Model):
    digest: bool
    has_news: bool


@dataclass(frozen=True)
class Lately:
    """What the routine's other firings have done."""

    running: str | None = None
    """A run that is at work. One that waits or is paused is not."""
    in_the_last_hour: int = 0
    last_scheduled: datetime | None = None
    """When a scheduled firing was last admitted."""


class Overview(Model):
    """A routine as users see it."""

    name: str
    applied: Applied
    next: list[datetime]
    overdue_since: datetime | None
    warnings: list[str]


def firing_id(name: str, key: str) -> str:
    return f"{name}-{digest(name, key, length=12)}"


def refusal(applied: Applied | None, firing: Firing, lately: Lately) -> str | None:
    """Why the firing starts no run."""
    source = firing.trigger.source
    if not applied:
        return "The routine has been removed."
    if applied.paused and source != "manual":
        return "The routine is paused."
    if source == "schedule" and lately.last_scheduled and firing.at <= lately.last_scheduled:
        return "It was missed, and another run has caught up since."
    if lately.running and not applied.routine.overlap:
        return f"{lately.running} is still running, and `overlap` is off."
    if source in ("api", "github") and lately.in_the_last_hour >= applied.routine.max_per_hour:
        return f"The routine has started {plural(lately.in_the_last_hour, 'run')} in an hour: `max_per_hour`."
    return None


def admit(applied: Applied | None, firing: Firing, lately: Lately, now: datetime) -> None:
    if why := refusal(applied, firing, lately):
        firing.state, firing.note = "skipped", f"Skipped. {why}"
        return
    firing.state, firing.admitted_at = "admitted", now
    if now - firing.at > _LATE:
        firing.note = f"It was overdue by {format_duration((now - firing.at).total_seconds())}."


def count(applied: Applied, trigger: Trigger, ending: Ending) -> bool:
    """True if this failure pauses the routine. A person's no is none, nor a verdict on someone's commit."""
    judged = applied.routine.kind == "verify" and trigger.commit and ending.status == "unverified"
    if ending.succeeded or judged:
        applied.failures = 0
    elif ending.status not in ("cancelled", "rejected") and not trigger.fork:  # or a stranger could pause it
        applied.failures += 1
        if applied.failures >= applied.routine.pause_after and not applied.paused:
            applied.paused = True
            applied.why_paused = (
                f"It paused itself after {plural(applied.failures, 'failure')} in a row. The last: "
                f"{one_line(ending.reason, 300)} Go on with `loopwright routine resume {applied.name}`."
            )
            return True
    return False


def overview(applied: Applied, last_due: datetime | None, now: datetime) -> Overview:
    timing = None if applied.paused else applied.timing
    since = max(applied.active_since, last_due or applied.active_since)
    owed = next(timing.after(since), None) if timing else None
    return Overview(
        name=applied.name,
        applied=applied,
        next=list(itertools.islice(timing.after(now), 5)) if timing else [],
        overdue_since=owed if owed and now - owed > _LATE else None,
        warnings=timing.warnings(now) if timing else [],
    )
