"""Finds what any run has stored of some commits or branches."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, TypeVar

from sqlalchemy import select

from loopwright.adapters.store.schema import results, runs
from loopwright.domain.common.names import StoredResult

if TYPE_CHECKING:
    from loopwright.adapters.store.database import Tx

S = TypeVar("S", bound=StoredResult)


def of_commits(tx: Tx, kind: type[S], commits: Collection[str]) -> dict[str, S]:
    """Return the newest row of this kind for each commit that has one."""
    if not commits:
        return {}
    query = select(results.c.name, results.c.content).filter_by(kind=kind.stored_kind)
    rows = tx.db.execute(query.where(results.c.name.in_(commits)).order_by(results.c.position))
    return {name: kind.model_validate_json(text) for name, text in rows}


def result_branches(tx: Tx, repo: str) -> set[str]:
    return set(tx.db.scalars(select(runs.c.branch).where(runs.c.repo == repo, runs.c.branch.is_not(None))))
