"""One row for each root run, which every agent in its tree obeys."""

from dataclasses import dataclass

from sqlalchemy import bindparam, delete, insert, select, update

from loopwright.adapters.store.locks import tree_lock
from loopwright.adapters.store.schema import Rows, controls
from loopwright.domain.llm.models import Nanos, to_nanos
from loopwright.domain.runs.control import Control

_ROW = select(controls).where(controls.c.root == bindparam("root"))
_DELETE = delete(controls).where(controls.c.root == bindparam("which"))
_CREATE = insert(controls).values(paused=False, budget=0, daily_budget=0)
_UPDATE = update(controls).where(controls.c.root == bindparam("which"))
_COUNT = _UPDATE.values(agents=controls.c.agents + 1).returning(controls.c.agents)
_THROTTLE = _UPDATE.where(controls.c.throttled_until < bindparam("until"))
_END_THROTTLE = _UPDATE.where(controls.c.throttled_until <= bindparam("now")).values(throttled_by="")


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
        return ControlRow(*self._sql.one(_ROW, root=root))

    def create(self, root: str, steering: list[str]) -> None:
        """Nothing can be spent until the root workflow has put its limits here."""
        sql = self._locks.under(tree_lock(root))
        sql.send(_DELETE, which=root)
        sql.send(_CREATE, root=root, steering=steering)

    def put(self, root: str, control: Control, more_steering: list[str]) -> None:
        values = {
            "paused": control.paused,
            "budget": to_nanos(control.budget),
            "daily_budget": to_nanos(control.daily_budget),
            "more_iterations": control.more_iterations,
        }
        steering = {"steering": [*self.get(root).steering, *more_steering]} if more_steering else {}
        self._locks.under(tree_lock(root)).send(_UPDATE, which=root, **values, **steering)

    def count_agent(self, root: str) -> int:
        return int(self._locks.under(tree_lock(root)).returning(_COUNT, which=root)[0].agents)

    def throttle(self, root: str, until: float, reason: str) -> None:
        sql = self._locks.under(tree_lock(root))
        sql.send(_THROTTLE, which=root, until=until, throttled_until=until, throttled_by=reason)

    def end_throttle(self, root: str, now: float) -> None:
        """Forget the fault now that a call has got through, unless another agent has just met a new one."""
        self._locks.under(tree_lock(root)).send(_END_THROTTLE, which=root, now=now)
