"""Names firings, decides when a routine pauses itself, and sums one up."""

import itertools
from datetime import datetime, timedelta

from loopwright.domain.common.base import Record
from loopwright.domain.common.text import digest, one_line, plural
from loopwright.domain.runs.status import Ending
from loopwright.features.routines.schema.definitions import AppliedRoutine, Trigger
from loopwright.features.routines.schema.firings import Tally

LATE = timedelta(minutes=5)


class RoutineOverview(Record):
    name: str
    applied: AppliedRoutine
    next: list[datetime]
    overdue_since: datetime | None
    warnings: list[str]
    firings: Tally = Tally()
    """These are of the last day."""


def firing_id(name: str, key: str) -> str:
    return f"{name}-{digest(name, key, length=12)}"


def count(applied: AppliedRoutine, trigger: Trigger, ending: Ending) -> bool:
    """Count failures in a row, and return True if this one pauses the routine.

    A person's rejection is no failure. Neither is a verdict against someone's commit, nor a triage that
    leaves flakes and the like to a person, or a backlog whose task asks one: the next firing may find work.
    """
    judged = applied.routine.kind == "verify" and trigger.commit and ending.status == "unverified"
    is_blocked = ending.status == "blocked" and not ending.unpublished
    escalated = is_blocked and applied.routine.kind in ("triage", "backlog")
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
        overdue_since=next_due if next_due and now - next_due > LATE else None,
        warnings=timing.warnings(now) if timing else [],
    )
