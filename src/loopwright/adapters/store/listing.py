"""Finds and counts runs by their standing, and lists the tasks of a tree."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from sqlalchemy import ColumnElement, bindparam, func, or_, select

from loopwright.adapters.store.fates import Fates
from loopwright.adapters.store.schema import accounts, runs
from loopwright.domain.llm.models import to_dollars
from loopwright.domain.runs.standings import SHOWN, Standing
from loopwright.domain.runs.status import RunStatus
from loopwright.features.backlog.schema.tasks import TaskStatus

if TYPE_CHECKING:
    from loopwright.adapters.store.database import Tx

_NEWEST_FIRST = (runs.c.active_until.desc(), runs.c.started.desc())
_LAST_REPO = (
    select(runs.c.repo, runs.c.started)
    .where(runs.c.standing != "hidden")
    .order_by(runs.c.repo.desc(), runs.c.started.desc())
    .limit(1)
)
_REPO_BEFORE = _LAST_REPO.where(runs.c.repo < bindparam("repo"))


@dataclass(frozen=True)
class Selection:
    since: float = 0
    """Only trees that are live, or ended since then."""
    repos: Sequence[str] | None = None
    statuses: Sequence[str] = ()
    roots: Sequence[str] | None = None
    """Only the trees of the runs with these keys."""

    def conditions(self) -> list[ColumnElement[bool]]:
        found = [runs.c.active_until >= self.since]
        if self.repos is not None:
            found.append(runs.c.repo.in_(self.repos))
        if self.roots is not None:
            found.append(runs.c.root.in_(self.roots))
        if self.statuses:
            found.append(has_status(self.statuses))
        return found


class Entry(NamedTuple):
    """A root or a task. If two are equal, the run has not changed between them."""

    key: str
    root: str
    repo: str
    standing: Standing
    started: float
    updated: float
    activity: str


_ENTRIES = select(*(runs.c[name] for name in Entry._fields))


def has_status(statuses: Sequence[str]) -> ColumnElement[bool]:
    """A task that never began has no row, so its root answers for it."""
    unstarted = (runs.c.unstarted.contains(status, autoescape=True) for status in statuses)
    return or_(runs.c.status.in_(statuses), *unstarted)


def entries(tx: Tx, standing: Standing, among: Selection, limit: int) -> list[Entry]:
    """List those of one standing, with the live trees' first and then the last to end."""
    query = _ENTRIES.where(runs.c.standing == standing, *among.conditions())
    return [Entry(*row) for row in tx.db.execute(query.order_by(*_NEWEST_FIRST).limit(limit))]


def entry(tx: Tx, key: str) -> Entry:
    return Entry(*tx.db.execute(_ENTRIES.where(runs.c.key == key)).one())


def count(tx: Tx, standing: Standing, among: Selection) -> int:
    return tx.db.scalar(select(func.count()).where(runs.c.standing == standing, *among.conditions())) or 0


def spend(tx: Tx, among: Selection) -> tuple[int, float]:
    """Count the trees that have a selected run, and sum their whole cost."""
    roots = select(runs.c.root).where(runs.c.standing.in_((*SHOWN, "revised")), *among.conditions())
    trees = roots.distinct().subquery()
    joined = trees.outerjoin(accounts, accounts.c.name == trees.c.root)
    number, spent = tx.db.execute(select(func.count(), func.sum(accounts.c.spent)).select_from(joined)).one()
    return number, to_dollars(int(spent or 0))


def known_repos(tx: Tx) -> list[str]:
    """List the repositories that have a run, the most recent first. This hops along the index."""
    found, row = [], tx.db.execute(_LAST_REPO).first()
    while row:
        found.append(row)
        row = tx.db.execute(_REPO_BEFORE, {"repo": row.repo}).first()
    return [each.repo for each in sorted(found, key=lambda each: -each.started)]


def tasks_of(tx: Tx, key: str, run: RunStatus) -> list[TaskStatus]:
    """List a root's tasks: a backlog's own list, or else the goals that it started, as last revised."""
    if run.tasks or not run.children:
        return run.tasks
    query = select(runs.c.key, runs.c.goal).where(runs.c.root == key, runs.c.key != key)
    rows = tx.db.execute(query.where(runs.c.standing != "hidden").order_by(runs.c.started)).all()
    fates, found = Fates(tx), []
    for own, goal in rows:
        newest, work = tx.records.bare(tx.records.newest_revision(own)), fates.work(own)
        task = TaskStatus(
            title=goal,
            fate=fates.of(work).fate if work and newest.ended else None,
            cost_usd=to_dollars(tx.ledger.account(own).spent),
            **newest.model_dump(include={"id", "status", "branch", "reason"}),
        )
        found.append(task)
    return found
