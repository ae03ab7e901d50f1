"""Finds how much of its root's budget a racer, a backlog's task or a script's goal may spend."""

from sqlalchemy import bindparam, select

from loopwright.adapters.store.database import Tx
from loopwright.adapters.store.schema import accounts, runs
from loopwright.domain.agent.schema import Turn
from loopwright.domain.llm.models import Nanos, to_dollars, to_nanos
from loopwright.domain.runs.shares import Sharers, share_of
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import LIVE

_PHASE = select(runs.c.phase).where(runs.c.key == bindparam("run")).scalar_subquery()
_OTHERS = (
    select(runs.c.status, (accounts.c.spent + accounts.c.reserved).label("used"))
    .select_from(runs.outerjoin(accounts, accounts.c.name == runs.c.key))
    .where(runs.c.root == bindparam("root"), runs.c.phase == _PHASE, runs.c.key != bindparam("run"))
)


def own_budget(tx: Tx, spec: Spec, turn: Turn, budget: Nanos, divided: Nanos) -> Nanos | None:
    """Return the most that the run may spend, if that is limited. Sharers have `divided` among them."""
    limits = [to_nanos(spec.allowance.of(to_dollars(budget)))] if spec.allowance else []
    if count := _sharers(tx, spec, turn.root):
        rows = tx.sql.all(_OTHERS, root=turn.root, run=turn.run)
        others = [(status in LIVE, int(used or 0)) for status, used in rows]
        ended, live = ([used for is_live, used in others if is_live == wanted] for wanted in (False, True))
        limits.append(share_of(divided, count, ended, live))
    return min(limits, default=None)


def _sharers(tx: Tx, spec: Spec, root: str) -> int:
    """A run that was given a sum in dollars takes no part in the division."""
    if spec.allowance and not spec.allowance.dollars and (sharers := tx.results.get(root, Sharers)):
        return sharers.count
    return spec.racers
