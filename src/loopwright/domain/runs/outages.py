"""How long a run waits for a remote, the store or a host that is away, and what it notes meanwhile."""

from datetime import datetime, timedelta

from loopwright.domain.common.names import StoredResult

GRACE = timedelta(seconds=10)
"""A step gets this long past the deadline, so that a short fault does not cost a run its last steps."""
LONGEST_PAUSE = 300.0
_RETRYING = "It was retrying this:"
SAVING = "Its workflow has ended, and its work is being put on its branch."


class Outage(StoredResult):
    """The fault that a root run, or a part of it, last had to retry."""

    stored_kind = "Outage"

    cause: str
    """This is empty once a try has succeeded."""
    at: float

    def is_current(self, now: float) -> bool:
        """A worker that restarts never clears it, so it also lapses when no try has failed for a while."""
        return bool(self.cause) and now - self.at < LONGEST_PAUSE + 60


class UnsavedWork(StoredResult):
    """Marks an ended run whose host may hold work that is not on the run's branch."""

    stored_kind = "UnsavedWork"

    reason: str = SAVING
    """This is empty once the work is saved."""


def pause_before_retry(began: datetime, now: datetime, deadline: datetime | None) -> float | None:
    """Return the seconds until the next try in an outage, or None if it is time to give up.

    The pause is a quarter of the outage so far: a short one ends promptly, and a long one fills no history.
    """
    pause = min(max((now - began).total_seconds() / 4, 1), LONGEST_PAUSE)
    if deadline is None:
        return pause
    left = (max(deadline, began) + GRACE - now).total_seconds()
    return min(pause, left) if left > 0 else None


def with_outage(reason: str, cause: str) -> str:
    """Name the first outage only, since later tries often fail for the same cause in other words."""
    is_new = cause and cause not in reason and _RETRYING not in reason
    return f"{reason} {_RETRYING} {cause}" if is_new else reason
