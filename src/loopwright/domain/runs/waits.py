"""When a run's tree stood still, and what for. The root records it, so a report can tell it from work."""

from collections.abc import Sequence
from typing import Literal

from loopwright.domain.common.base import Record
from loopwright.domain.common.names import StoredResult

Cause = Literal["paused", "account", "daily_cap", "approval"]


class Waiter(Record):
    cause: Cause
    workflow: str = ""
    """The id of the workflow that waits. A pause holds them all, and names none."""
    request: str = ""


class Waited(Waiter):
    start: float
    end: float | None = None


class WaitLog(StoredResult):
    stored_kind = "WaitLog"

    waits: list[Waited] = []

    def update(self, waiters: Sequence[Waiter], now: float) -> bool:
        """Take in who waits now, and return whether that is news."""
        current = {(each.cause, each.workflow, each.request): each for each in waiters}
        going_on = {
            (each.cause, each.workflow, each.request): each for each in self.waits if each.end is None
        }
        for key in going_on.keys() - current.keys():
            going_on[key].end = now
        self.waits += [
            Waited(**dict(each), start=now) for key, each in current.items() if key not in going_on
        ]
        return going_on.keys() != current.keys()
