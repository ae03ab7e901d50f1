"""Reads single charges back, for comparing and forecasting what agents cost."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from sqlalchemy import func, select

from loopwright.adapters.store.schema import charges, runs
from loopwright.domain.llm.models import Usage, to_dollars

if TYPE_CHECKING:
    from loopwright.adapters.store.database import Tx


def calls_by_agent(tx: Tx, root: str, run: str) -> list[tuple[str, list[Usage]]]:
    """Return each agent's model and its calls in order, without those whose replies were lost."""
    query = select(charges).filter_by(root=root, run=run, state="settled").where(charges.c.output > 0)
    calls = defaultdict(list)
    for row in tx.db.execute(query.order_by(charges.c.id)):
        agent = row.effect.rpartition("/")[0]
        calls[agent, row.model].append(Usage.model_validate(row._asdict()))
    return [(model, each) for (_, model), each in calls.items()]


def makers_costs(tx: Tx, repo: str, maker: str, model: str | None, limit: int) -> list[float]:
    """Return the dollars that this maker cost in each of the repository's latest runs, if it had a part."""
    query = (
        select(charges.c.run, func.sum(charges.c.cost))
        .join(runs, (runs.c.key == charges.c.run) & (runs.c.root == charges.c.root))
        .where(runs.c.repo == repo, charges.c.role == "maker", charges.c.state != "open", charges.c.cost > 0)
        .where(*([charges.c.model == model] if model else []))
        .group_by(charges.c.run)
        .order_by(func.max(charges.c.id).desc())
    )
    latest = tx.db.execute(query.limit(limit)).all()
    return [to_dollars(int(cost)) for run, cost in latest if tx.records.spec(run).options.maker == maker]
