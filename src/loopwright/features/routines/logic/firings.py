"""Decides which firings start a run, and when a routine pauses itself."""

import itertools
from datetime import datetime, timedelta

from loopwright.domain.common.base import Record, format_duration
from loopwright.domain.common.text import digest, one_line, plural
from loopwright.domain.runs.status import Ending
from loopwright.features.routines.schema.definitions import AppliedRoutine, Trigger
from loopwright.features.routines.schema.firings import Firing, RecentFirings

_LATE = timedelta(minutes=5)


class RoutineOverview(Record):
    name: str
    applied: AppliedRoutine
    next: list[datetime]
    overdue_since: datetime | None
    warnings: list[str]


def firing_id(name: str, key: str) -> str:
    return f"{name}-{digest(name, key, length=12)}"


def refusal(applied: AppliedRoutine | None, firing: Firing, lately: RecentFirings) -> str | None:
    """Return why the firing may not start a run, or None if it may."""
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


def admit(applied: AppliedRoutine | None, firing: Firing, lately: RecentFirings, now: datetime) -> None:
    if why := refusal(applied, firing, lately):
        firing.state, firing.note = "skipped", f"Skipped. {why}"
        return
    firing.state, firing.admitted_at = "admitted", now
    if now - firing.at > _LATE:
        firing.note = f"It was overdue by {format_duration((now - firing.at).total_seconds())}."


def count(applied: AppliedRoutine, trigger: Trigger, ending: Ending) -> bool:
    """Count failures in a row, and return True if this one pauses the routine.

    A person's rejection is no failure. Neither is a verdict against someone's commit, nor a triage that
    leaves flakes and the like to a person: the next firing may still find a bug to fix.
    """
    judged = applied.routine.kind == "verify" and trigger.commit and ending.status == "unverified"
    escalated = applied.routine.kind == "triage" and ending.status == "blocked" and not ending.unpublished
    if ending.succeeded or judged or escalated:
        applied.failures = 0
    # Failures on forks do not count, or a stranger could pause the routine.
    elif ending.status not in ("cancelled", "rejected") and not trigger.fork:
        applied.failures += 1
        if applied.failures >= applied.routine.pause_after and not applied.paused:
            applied.paused = True
            applied.why_paused = (
                f"It paused itself after {plural(applied.failures, 'failure')} in a row. The last: "
                f"{one_line(ending.reason, 300)} Go on with `loopwright routine resume {applied.name}`."
            )
            return True
    return False


def overview(applied: AppliedRoutine, last_due: datetime | None, now: datetime) -> RoutineOverview:
    timing = None if applied.paused else applied.timing
    since = max(applied.active_since, last_due or applied.active_since)
    next_due = next(timing.after(since), None) if timing else None
    return RoutineOverview(
        name=applied.name,
        applied=applied,
        next=list(itertools.islice(timing.after(now), 5)) if timing else [],
        overdue_since=next_due if next_due and now - next_due > _LATE else None,
        warnings=timing.warnings(now) if timing else [],
    )
