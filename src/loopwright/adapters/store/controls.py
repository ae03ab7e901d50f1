"""One row for each root run, which every agent in its tree obeys."""

from dataclasses import dataclass

from sqlalchemy import bindparam, delete, insert, select, update

from loopwright.adapters.store.schema import Rows, controls
from loopwright.domain.llm.models import Nanos, to_nanos
from loopwright.domain.runs.control import Control

_ROW = select(controls).where(controls.c.root == bindparam("root"))


@dataclass(frozen=True)
class ControlRow:
    root: str
    paused: bool
    budget: Nanos
    daily_budget: Nanos
    more_iterations: int
    agents: int
    steering: list[str]
    throttled_until: float
    throttled_by: str


class Controls(Rows):
    def get(self, root: str) -> ControlRow:
        return ControlRow(*self._db.execute(_ROW, {"root": root}).one())

    def create(self, root: str, steering: list[str]) -> None:
        """Nothing can be spent until the root workflow has put its limits here."""
        self._db.execute(delete(controls).where(controls.c.root == root))
        values = {"root": root, "paused": False, "budget": 0, "daily_budget": 0, "steering": steering}
        self._db.execute(insert(controls), values)

    def put(self, root: str, control: Control, more_steering: list[str]) -> None:
        values = {
            "paused": control.paused,
            "budget": to_nanos(control.budget),
            "daily_budget": to_nanos(control.daily_budget),
            "more_iterations": control.more_iterations,
            "steering": [*self.get(root).steering, *more_steering],
        }
        self._db.execute(update(controls).where(controls.c.root == root), values)

    def count_agent(self, root: str) -> int:
        more = update(controls).where(controls.c.root == root).values(agents=controls.c.agents + 1)
        return int(self._db.execute(more.returning(controls.c.agents)).scalar_one())

    def throttle(self, root: str, until: float, reason: str) -> None:
        later = update(controls).where(controls.c.root == root, controls.c.throttled_until < until)
        self._db.execute(later, {"throttled_until": until, "throttled_by": reason})

    def end_throttle(self, root: str, now: float) -> None:
        """Forget the fault now that a call has got through, unless another agent has just met a new one."""
        over = update(controls).where(controls.c.root == root, controls.c.throttled_until <= now)
        self._db.execute(over, {"throttled_by": ""})
