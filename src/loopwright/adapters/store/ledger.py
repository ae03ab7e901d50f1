"""Reserves money before each model call, and settles the charge after it."""

from typing import Any

from sqlalchemy import bindparam, case, func, insert, or_, select, update

from loopwright.adapters.store.schema import Rows, accounts, charges, runs
from loopwright.domain.llm.budget import Account, Payer
from loopwright.domain.llm.models import Nanos, Usage, to_dollars
from loopwright.domain.runs.status import Cost

_ACCOUNT = select(accounts).where(accounts.c.name == bindparam("name"))
_CHARGE = insert(charges)
_CLOSE_ALL = update(charges).filter_by(state="open", host=bindparam("owner")).returning(charges)
_CLOSE = _CLOSE_ALL.where(charges.c.effect == bindparam("which"))
_ADD = (
    update(accounts)
    .where(accounts.c.name.in_([bindparam(name) for name in ("day", "root", "run")]))
    .values(spent=accounts.c.spent + bindparam("more"), reserved=accounts.c.reserved + bindparam("held"))
    .returning(accounts.c.name)
)
_TOKENS = sum(charges.c[name] for name in Usage.model_fields if name != "searches")
_FREE_TOKENS = (
    select(charges.c.state, func.sum(_TOKENS))
    .where(charges.c.root == bindparam("root"), charges.c.cost == 0)
    .group_by(charges.c.state)
)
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


class Ledger(Rows):
    """Keeps running totals beside the charges, so that a turn never sums a run's past."""

    def account(self, name: str, limit: Nanos = 0) -> Account:
        row = self._db.execute(_ACCOUNT, {"name": name}).first()
        return Account(limit, row.spent, row.reserved) if row else Account(limit, 0, 0)

    def free_tokens(self, root: str, limit: int = 0, only: str | None = None) -> Account:
        """Sum the tokens of the calls that cost nothing, in a whole tree or `only` in one of its runs."""
        query = _FREE_TOKENS.where(charges.c.run == only) if only else _FREE_TOKENS
        sums = {state: int(tokens) for state, tokens in self._db.execute(query, {"root": root})}
        reserved = sums.pop("open", 0)
        return Account(limit, sum(sums.values()), reserved)

    def reserve(self, payer: Payer, worst: Nanos, lost_usage: Usage, lost_cost: Nanos) -> None:
        values = vars(payer) | lost_usage.model_dump() | {"host": self._tx.host}
        self._db.execute(_CHARGE, values | {"state": "open", "reserved": worst, "cost": lost_cost})
        self._add(payer, spent=0, reserved=worst)

    def settle(self, effect: str, usage: Usage, cost: Nanos, estimated: bool = False) -> None:
        state = "estimated" if estimated else "settled"
        self._close(effect, usage.model_dump() | {"state": state, "cost": cost})

    def abandon(self, effect: str | None = None, host: str | None = None) -> None:
        """Charge the estimate for calls whose worker died: one of them, or all that a host has open."""
        self._close(effect, {"state": "estimated"} | ({"owner": host} if host else {}))

    def abandon_run(self, run: str) -> None:
        """Do the same for an ended run, whose last calls may have been cut off while the store was away."""
        for effect in self._db.scalars(select(charges.c.effect).filter_by(state="open", run=run)).all():
            self.abandon(effect)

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
            for row in self._db.execute(_COSTS, {"root": root, "run": run})
        ]

    def _close(self, effect: str | None, values: dict[str, Any]) -> None:
        values = {"owner": self._tx.host} | values
        closing = (_CLOSE, values | {"which": effect}) if effect else (_CLOSE_ALL, values)
        for charge in self._db.execute(*closing).all():
            self._add(charge, spent=charge.cost, reserved=-charge.reserved)

    def _add(self, payer: Any, spent: Nanos, reserved: Nanos) -> None:
        names = {"day": payer.day, "root": payer.root, "run": payer.run}
        for name in {*names.values()} - {*self._db.scalars(_ADD, names | {"more": spent, "held": reserved})}:
            self._db.execute(insert(accounts), {"name": name, "spent": spent, "reserved": reserved})
