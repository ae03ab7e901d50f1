"""Decides whether a firing starts, waits its turn or is skipped.

Firings are rows, which are admitted in one transaction, so the queue outlasts a crash. A queued firing runs
the routine as it is applied when its turn comes.
"""

import math
from dataclasses import dataclass, replace
from datetime import datetime

from loopwright.domain.common.base import format_duration
from loopwright.domain.common.text import plural
from loopwright.domain.runs.status import Ending, RunStatus
from loopwright.features.routines.logic.firings import LATE
from loopwright.features.routines.schema.definitions import AppliedRoutine
from loopwright.features.routines.schema.firings import Firing, Queue

REMOVED = "The routine has been removed."
_SOONEST_LOOK, _FIRST_LOOKS_EVERY, _LATEST_LOOK = 2.0, 30.0, 600.0


@dataclass(frozen=True)
class Turn:
    ahead: int
    """This many firings that came earlier must wait too."""
    obstacle: str | None

    @property
    def reason(self) -> str:
        behind = f" behind {plural(self.ahead, 'other firing')}" if self.ahead else ""
        return f"Queued{behind}. {self.obstacle or 'Its turn has come.'}"


def turns(applied: AppliedRoutine, queue: Queue) -> dict[str, Turn]:
    """Give the free places to the queued firings, oldest first, and say what keeps each of the others."""
    found, ahead = {}, 0
    working, started = list(queue.working), queue.in_the_last_hour
    for run_id, source in queue.waiting.items():
        found[run_id] = turn = Turn(ahead, _obstacle(applied, source, working, started))
        if turn.obstacle:
            ahead += 1
        else:
            working.append(run_id)
            started += 1
    return found


def front(applied: AppliedRoutine | None, queue: Queue) -> list[str]:
    """List the queued firings that may start, and the first of those that may not."""
    if not applied:
        return list(queue.waiting)
    return [run_id for run_id, turn in turns(applied, queue).items() if not (turn.obstacle and turn.ahead)]


def admit(applied: AppliedRoutine | None, firing: Firing, queue: Queue, now: datetime) -> Turn | None:
    """Admit or skip a new or queued firing. If it has to wait, return its turn."""
    source, is_new = firing.trigger.source, firing.id not in queue.waiting
    if not applied:
        firing.skip(REMOVED)
        return None
    turn = turns(applied, replace(queue, waiting=queue.waiting | {firing.id: source}))[firing.id]
    if source == "schedule" and (why := _against_a_scheduled(applied, firing, queue, turn)):
        firing.skip(why)
    elif not turn.obstacle:
        firing.state, firing.admitted_at = "admitted", now
        if now - firing.at > LATE:
            how = "was overdue by" if source == "schedule" else "was queued for"
            firing.note = f"It {how} {format_duration((now - firing.at).total_seconds())}."
    # Nobody chose a pause that failures caused, and GitHub never resends, so events queue through that one.
    elif is_new and applied.paused and not applied.paused_itself and source != "manual":
        firing.refuse("paused", turn.obstacle)
    elif is_new and len(queue.waiting) >= applied.routine.max_queued:
        full = f"The queue of {applied.name} is full, with {plural(len(queue.waiting), 'firing')}"
        firing.refuse("full", f"{full}. {turn.obstacle} Send it again later, or raise `max_queued`.")
    else:
        return turn
    return None


def refuse_over_the_rate(firing: Firing, per_hour: int, counted_for: list[float]) -> None:
    """`counted_for` has the seconds for which each earlier firing still counts, the longest first."""
    if len(counted_for) >= per_hour:
        firing.retry_after = math.ceil(counted_for[per_hour - 1])
        firing.refuse(
            "rate",
            f"The routine {firing.routine} has been fired {plural(per_hour, 'time')} in an hour. "
            f"Try again in {firing.retry_after} seconds, or raise `fires_per_hour`.",
        )


def next_look(firing: Firing, ahead: int, now: datetime) -> float:
    """Return the seconds until a waiting firing looks again, unless it is woken first.

    Nothing announces a terminated workflow or the passing of an hour, so the first in the queue looks
    often. The others look only in case the first is gone too.
    """
    if ahead:
        return min(ahead * _FIRST_LOOKS_EVERY, _LATEST_LOOK)
    return min(max((now - firing.at).total_seconds() / 10, _SOONEST_LOOK), _FIRST_LOOKS_EVERY)


def ending_of(run: RunStatus) -> Ending:
    """Return the ending of a run whose workflow has closed."""
    if run.ended:
        return Ending.model_validate(run.model_dump(include=set(Ending.model_fields)))
    return Ending(status="error", reason="Its run was terminated in Temporal, or failed there.")


def abandon(firing: Firing, closed_as: str, run: RunStatus | None) -> None:
    """End a firing whose workflow closed without doing so, and which has no open run."""
    why = f"Temporal shows its workflow as {closed_as}, before any run began."
    if firing.state == "queued":
        firing.skip(why)
    elif firing.state == "admitted":
        unbegun = Ending(status="cancelled" if closed_as == "canceled" else "error", reason=why)
        firing.state, firing.ending = "ended", ending_of(run) if run else unbegun


def _obstacle(applied: AppliedRoutine, source: str, working: list[str], started: int) -> str | None:
    routine = applied.routine
    if applied.paused and source != "manual":
        return f"The routine is paused. Run `loopwright routine resume {applied.name}`."
    if source in ("api", "github") and started >= routine.max_per_hour:
        return f"The routine may start {plural(routine.max_per_hour, 'run')} in an hour: `max_per_hour`."
    if len(working) >= routine.at_once:
        return f"{working[0]} is still running, and `max_parallel` is {routine.at_once}."
    return None


def _against_a_scheduled(applied: AppliedRoutine, firing: Firing, queue: Queue, turn: Turn) -> str | None:
    """A scheduled firing never waits, since the next one does the same work."""
    if queue.last_scheduled and firing.at <= queue.last_scheduled:
        return "It was missed, and another run has caught up since."
    if queue.working and not (applied.routine.overlap or applied.paused):
        return f"{queue.working[0]} is still running, and `overlap` is off."
    return turn.obstacle
