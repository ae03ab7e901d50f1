"""Reserves money before each model call, and settles the charge after it.

If PostgreSQL logs `null value in column "reserved"`, that is the daily cap refusing a commit, and the call is
then decided anew.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sqlalchemy import bindparam, case, func, insert, or_, select, text, update

from loopwright.adapters.store.locks import run_of, tree_lock
from loopwright.adapters.store.schema import Rows, accounts, charges, runs
from loopwright.domain.llm.accounts import Account, Payer
from loopwright.domain.llm.models import Nanos, Usage, to_dollars
from loopwright.domain.runs.status import Cost

_ACCOUNT = select(accounts).where(accounts.c.name == bindparam("name"))
_CHARGE = insert(charges)
_CLOSE_ALL = update(charges).filter_by(state="open", host=bindparam("owner")).returning(charges)
_CLOSE = _CLOSE_ALL.where(charges.c.effect == bindparam("which"))
_OPEN = select(charges.c.effect).filter_by(state="open", run=bindparam("run"))
_ADDING = (
    "INSERT INTO accounts (name, spent, reserved) VALUES (:name, :spent, :reserved) "
    "ON CONFLICT (name) DO UPDATE SET spent = accounts.spent + excluded.spent, reserved = "
)
_ADD = text(f"{_ADDING} accounts.reserved + excluded.reserved")
# Past the cap this gives NULL, which the column refuses, so the commit that follows it is not carried out.
_ADD_WITHIN = text(
    f"{_ADDING} CASE WHEN accounts.spent + excluded.spent + accounts.reserved + excluded.reserved <= :cap "
    "THEN accounts.reserved + excluded.reserved END"
)
_TOKENS = sum(charges.c[name] for name in Usage.model_fields if name != "searches")
_FREE_TOKENS = (
    select(charges.c.state, func.sum(_TOKENS))
    .where(charges.c.root == bindparam("root"), charges.c.cost == 0)
    .group_by(charges.c.state)
)
_OWN_FREE_TOKENS = _FREE_TOKENS.where(charges.c.run == bindparam("run"))
_COSTS = (
    select(charges.c.role, charges.c.model)
    .add_columns(*(func.sum(charges.c[name]).label(name) for name in Usage.model_fields))
    .add_columns(func.count().label("calls"), func.sum(charges.c.cost).label("cost"))
    .add_columns(func.sum(case((charges.c.state == "estimated", charges.c.cost), else_=0)).label("guessed"))
    .where(charges.c.root == bindparam("root"))
    .where(or_(charges.c.run == bindparam("run"), charges.c.root == bindparam("run")))
    .where(charges.c.state != "open", charges.c.output + charges.c.cost > 0)
    .group_by(charges.c.role, charges.c.model)
    .order_by(func.min(charges.c.id))
)


@dataclass
class _Change:
    spent: Nanos = 0
    reserved: Nanos = 0
    cap: Nanos | None = None


def is_past_the_cap(error: BaseException | None) -> bool:
    """Tell whether a commit failed since other runs had taken the day's room that it counted on."""
    told = getattr(error, "diag", None)
    return told is not None and (told.table_name, told.column_name) == ("accounts", "reserved")


class Ledger(Rows):
    """Keeps running totals beside the charges, so that a turn never sums a run's past.

    All runs share the day's account. It is read without a lock, and changed in the message that commits,
    where the cap is checked again. So its row is never locked while anything crosses the network.
    """

    def account(self, name: str, limit: Nanos = 0) -> Account:
        row, own = self._sql.first(_ACCOUNT, name=name) or _Change(), self._days.get(name, _Change())
        return Account(limit, row.spent + own.spent, row.reserved + own.reserved)

    def free_tokens(self, root: str, limit: int = 0, only: str | None = None) -> Account:
        """Sum the tokens of the calls that cost nothing, in a whole tree or `only` in one of its runs."""
        rows = self._sql.all(_OWN_FREE_TOKENS if only else _FREE_TOKENS, root=root, run=only)
        sums = {state: int(tokens) for state, tokens in rows}
        reserved = sums.pop("open", 0)
        return Account(limit, sum(sums.values()), reserved)

    def reserve(
        self, payer: Payer, worst: Nanos, lost_usage: Usage, lost_cost: Nanos, daily_cap: Nanos | None = None
    ) -> None:
        values = vars(payer) | lost_usage.model_dump() | {"host": self._tx.host}
        sql = self._locks.under(tree_lock(payer.root))
        sql.send(_CHARGE, **values, state="open", reserved=worst, cost=lost_cost)
        self._add(payer, spent=0, reserved=worst)
        if worst and not self._locks.is_alone:
            self._days[payer.day].cap = daily_cap

    def settle(self, effect: str, usage: Usage, cost: Nanos, estimated: bool = False) -> None:
        state = "estimated" if estimated else "settled"
        self._close(effect, usage.model_dump() | {"state": state, "cost": cost})

    def abandon(self, effect: str | None = None, host: str | None = None) -> None:
        """Charge the estimate for calls whose worker died: one of them, or all that a host has open."""
        self._close(effect, {"state": "estimated"} | ({"owner": host} if host else {}))

    def abandon_run(self, run: str) -> None:
        """Do the same for an ended run, whose last calls may have been cut off while the store was away."""
        for charge in self._sql.all(_OPEN, run=run):
            self.abandon(charge.effect)

    def write_out(self) -> None:
        for day, change in sorted(self._days.items()):
            self._locks.none_needed().send(
                _ADD if change.cap is None else _ADD_WITHIN, name=day, **vars(change)
            )
        self._days.clear()

    def spent_on(self, repo: str) -> Nanos:
        roots = select(runs.c.key).where(runs.c.repo == repo, runs.c.key == runs.c.root)
        return int(self._db.scalar(select(func.sum(accounts.c.spent)).where(accounts.c.name.in_(roots))) or 0)

    def costs(self, root: str, run: str) -> list[Cost]:
        return [
            Cost(
                role=row.role,
                model=row.model,
                calls=row.calls,
                usage=Usage.model_validate(row._asdict()),
                cost_usd=to_dollars(int(row.cost)),
                estimated_usd=to_dollars(int(row.guessed)),
            )
            for row in self._sql.all(_COSTS, root=root, run=run)
        ]

    def _close(self, effect: str | None, values: dict[str, Any]) -> None:
        values = {"owner": self._tx.host} | values
        if effect:
            closed = self._locks.in_tree(run_of(effect)).returning(_CLOSE, which=effect, **values)
        else:
            closed = self._locks.alone().returning(_CLOSE_ALL, **values)
        for charge in closed:
            self._add(charge, spent=charge.cost, reserved=-charge.reserved)

    def _add(self, payer: Any, spent: Nanos, reserved: Nanos) -> None:
        for name in {payer.root, payer.run}:
            self._locks.under(tree_lock(payer.root)).send(_ADD, name=name, spent=spent, reserved=reserved)
        if spent or reserved:
            self._days[payer.day].spent += spent
            self._days[payer.day].reserved += reserved

    @cached_property
    def _days(self) -> defaultdict[str, _Change]:
        return defaultdict(_Change)
