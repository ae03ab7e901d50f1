"""The commands that are under way, and how long each took the last time."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sqlalchemy import bindparam, delete, literal, select

from loopwright.adapters.store.locks import table_lock
from loopwright.adapters.store.schema import durations, progress, runs, upsert
from loopwright.adapters.store.statements import Statements
from loopwright.domain.runs.hosts import SILENT_AFTER, Placement
from loopwright.domain.runs.progress import RunningCommand, in_order
from loopwright.domain.runs.status import LIVE

if TYPE_CHECKING:
    from loopwright.adapters.store.database import Tx

_ABANDONED_AFTER = 3600
_DURATIONS_KEPT = 90 * 86400

_UNDER_WAY = (
    select(runs.c.id, progress.c.since, progress.c.shown)
    .join(runs, runs.c.key == progress.c.run)
    .where(
        runs.c.root == bindparam("root"),
        runs.c.status.in_(list(map(literal, LIVE))),
        progress.c.seen > bindparam("since"),
    )
)
_OWNERS_REPO = select(runs.c.repo).where(runs.c.key == bindparam("run"), ~runs.c.strangers)
_SHOW = upsert(progress, ["key"], "run", "since", "seen", "shown")
_HIDE = delete(progress).where(progress.c.key == bindparam("key"))
_TIME = upsert(durations, ["repo", "command", "label"], "seconds", "at")
_DROP_ABANDONED = delete(progress).where(progress.c.seen < bindparam("before"))
_DROP_DURATIONS = delete(durations).where(durations.c.at < bindparam("before"))


@dataclass(frozen=True)
class ProgressRow:
    key: str
    run: str
    digest: str
    """This stands for the whole command, which `shown` has only in short."""
    since: float
    shown: RunningCommand
    took: float | None
    held: tuple[str, Placement] | None
    """This is where its run was placed when it began."""


def under_way(tx: Tx, root: str, part: str | None = None) -> list[RunningCommand]:
    """List the commands in a root's tree, or under the part with this id. A silent worker's are left out."""
    now = time.time()
    found = [
        RunningCommand.model_validate_json(row.shown).model_copy(
            update={"run": row.id, "seconds": int(max(now - row.since, 0))}
        )
        for row in tx.sql.all(_UNDER_WAY, root=root, since=now - SILENT_AFTER)
        if part is None or f"{row.id}/".startswith(f"{part}/")
    ]
    return in_order(
        sorted(found, key=lambda each: (each.run, each.kind, each.label, each.number, each.command))
    )


def publish(tx: Tx, rows: Sequence[ProgressRow]) -> None:
    rows, sql = _still_here(tx, rows), _locked(tx)
    for row in rows:
        shown = row.shown.model_dump_json()
        sql.send(_SHOW, key=row.key, run=row.run, since=row.since, seen=time.time(), shown=shown)


def withdraw(tx: Tx, rows: Sequence[ProgressRow]) -> None:
    """Remove the rows of commands that have ended, and those that dead workers have left."""
    now, rows = time.time(), _still_here(tx, rows)
    # A stranger's code says nothing of how long the owner's takes.
    repos = [row.took is not None and tx.sql.scalar(_OWNERS_REPO, run=row.run) for row in rows]
    sql = _locked(tx)
    sql.send(_DROP_ABANDONED, before=now - _ABANDONED_AFTER)
    sql.send(_DROP_DURATIONS, before=now - _DURATIONS_KEPT)
    for row, repo in zip(rows, repos, strict=True):
        sql.send(_HIDE, key=row.key)
        if repo and row.took is not None:
            sql.send(
                _TIME,
                repo=repo,
                command=row.digest,
                label=row.shown.label,
                seconds=round(row.took, 1),
                at=now,
            )


def last_times(tx: Tx, rows: Sequence[ProgressRow]) -> list[float | None]:
    """Prefer a run with the same label, since one that proves a change may select only a few tests."""

    def last_time(row: ProgressRow) -> float | None:
        repo = select(runs.c.repo).where(runs.c.key == row.run).scalar_subquery()
        times = select(durations.c.seconds).filter_by(repo=repo, command=row.digest)
        best = times.order_by((durations.c.label == row.shown.label).desc(), durations.c.at.desc())
        seconds: float | None = tx.db.scalar(best.limit(1))
        return seconds

    return list(map(last_time, rows))


def _still_here(tx: Tx, rows: Sequence[ProgressRow]) -> list[ProgressRow]:
    """A host that has lost a run may write nothing more for it."""
    return [row for row in rows if not row.held or tx.hosts.placement(row.held[0]) == row.held[1]]


def _locked(tx: Tx) -> Statements:
    """Nothing is read after this, so the lock is taken and given up within one message."""
    tx.locks.take(lock := table_lock(progress.name))
    return tx.locks.under(lock)
