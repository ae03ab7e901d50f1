"""Finds and counts runs by their standing, and lists the tasks of a tree."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from sqlalchemy import ColumnElement, Select, bindparam, func, or_, select

from loopwright.adapters.store.fates import Fates
from loopwright.adapters.store.schema import accounts, count_rows, events, runs
from loopwright.domain.common.text import first_paragraph, one_line
from loopwright.domain.llm.models import to_dollars
from loopwright.domain.runs.standings import SHOWN, Standing, as_task
from loopwright.domain.runs.status import LIVE, RunStatus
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
    branch: str | None


_ENTRIES = select(*(runs.c[name] for name in Entry._fields))


def has_status(statuses: Sequence[str]) -> ColumnElement[bool]:
    others = (runs.c.other_statuses.regexp_match(f"(^| ){status}( |$)") for status in statuses)
    is_own = runs.c.other_statuses == ""
    return (is_own & runs.c.status.in_(statuses)) | (~is_own & or_(*others))


def trees_with(statuses: Sequence[str]) -> Select[str]:
    """Select the keys of the roots that have such a status, or a task with one."""
    return select(runs.c.root).where(runs.c.standing.in_(SHOWN), has_status(statuses)).correlate(None)


def entries(tx: Tx, standing: Standing, among: Selection, limit: int | None) -> list[Entry]:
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


def cost_before(tx: Tx, key: str, among: Selection) -> float:
    """Sum the cost of the selected roots that this run goes on from."""
    spent = 0
    earlier = select(runs.c.key).where(runs.c.key == runs.c.root, runs.c.continued_by == bindparam("key"))
    while key := tx.db.scalar(earlier.where(*replace(among, statuses=()).conditions()), {"key": key}):
        spent += tx.ledger.account(key).spent
    return to_dollars(spent)


def warnings(
    tx: Tx, beginnings: Sequence[str], among: Selection, limit: int | None
) -> tuple[list[tuple[str, str, str]], int]:
    """Return the last warnings that begin so, each after its run's key and id, and the number of all."""
    wanted = or_(*(events.c.text.startswith(each) for each in beginnings))
    theirs = select(runs.c.id).where(runs.c.key == events.c.run, *among.conditions()).scalar_subquery()
    query = select(events.c.run, theirs, events.c.text).group_by(events.c.run, events.c.text)
    query = query.where(events.c.kind == "warning", events.c.at >= among.since, wanted, theirs.is_not(None))
    found = [tuple(row) for row in tx.db.execute(query.order_by(func.max(events.c.at).desc()).limit(limit))]
    return found[::-1], count_rows(tx.db, query) if len(found) == limit else len(found)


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
    is_shown = (runs.c.standing != "hidden") | runs.c.status.in_(LIVE)
    query = select(runs.c.key).where(runs.c.root == key, runs.c.key != key)
    keys = tx.db.scalars(query.where(runs.c.task != "", is_shown).order_by(runs.c.started)).all()
    fates, found = Fates(tx), []
    for own in keys:
        newest, work = as_task(tx.records.bare(tx.records.newest_revision(own)), run), fates.work(own)
        task = TaskStatus(
            title=first_paragraph(tx.records.spec(own).shown_goal, 200),
            reason=one_line(newest.reason, 700),
            fate=fates.of(work).fate if work and newest.ended else None,
            cost_usd=to_dollars(tx.ledger.account(own).spent),
            asks=newest.status == "blocked" and not newest.discarded,
            request=next((request.id for request in newest.requests), None),
            **newest.model_dump(include={"id", "status", "branch", "pull_request"}),
        )
        found.append(task)
    return found
