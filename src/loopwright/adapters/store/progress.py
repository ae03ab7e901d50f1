"""The commands that are under way, and how long each took the last time."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sqlalchemy import bindparam, delete, insert, select

from loopwright.adapters.store.schema import durations, progress, runs
from loopwright.domain.runs.progress import RunningCommand
from loopwright.domain.runs.status import LIVE

if TYPE_CHECKING:
    from loopwright.adapters.store.database import Tx

LEASE_SECONDS = 12.0
"""A row that its worker has not written again for this long is not shown, since that worker is gone."""
_DURATIONS_KEPT = 90 * 86400

_UNDER_WAY = (
    select(runs.c.id, progress.c.since, progress.c.shown)
    .join(runs, runs.c.key == progress.c.run)
    .where((runs.c.key == bindparam("key")) | (runs.c.root == bindparam("key")))
    .where(runs.c.status.in_(LIVE), progress.c.seen > bindparam("since"))
    .order_by(runs.c.started, progress.c.key)
)


@dataclass(frozen=True)
class ProgressRow:
    key: str
    run: str
    digest: str
    """This stands for the whole command, which `shown` has only in short."""
    since: float
    shown: RunningCommand


def under_way(tx: Tx, key: str) -> list[RunningCommand]:
    """List the commands of a live run, and of a root's parts."""
    now = time.time()
    return [
        RunningCommand.model_validate_json(row.shown).model_copy(
            update={"run": row.id, "seconds": round(max(now - row.since, 0), 1)}
        )
        for row in tx.db.execute(_UNDER_WAY, {"key": key, "since": now - LEASE_SECONDS})
    ]


def publish(tx: Tx, rows: Sequence[ProgressRow]) -> None:
    tx.db.execute(delete(progress).where(progress.c.key.in_([row.key for row in rows])))
    values = [
        {"key": row.key, "run": row.run, "since": row.since, "shown": row.shown.model_dump_json()}
        for row in rows
    ]
    tx.db.execute(insert(progress).values(seen=time.time()), values)


def withdraw(tx: Tx, row: ProgressRow, took: float | None) -> None:
    """Remove a command's row and those that dead workers left, and keep the time that it `took`."""
    now = time.time()
    tx.db.execute(delete(progress).where((progress.c.key == row.key) | (progress.c.seen < now - 3600)))
    # A stranger's code says nothing of how long the owner's takes.
    repo = tx.db.scalar(select(runs.c.repo).where(runs.c.key == row.run, ~runs.c.strangers))
    if took is not None and repo is not None:
        tx.db.execute(delete(durations).where(durations.c.at < now - _DURATIONS_KEPT))
        which = {"repo": repo, "command": row.digest, "label": row.shown.label}
        tx.db.execute(delete(durations).filter_by(**which))
        tx.db.execute(insert(durations), which | {"seconds": took, "at": now})


def last_time(tx: Tx, row: ProgressRow) -> float | None:
    """Prefer a run with the same label, since one that proves a change may select only a few tests."""
    repo = select(runs.c.repo).where(runs.c.key == row.run).scalar_subquery()
    times = select(durations.c.seconds).where(durations.c.repo == repo, durations.c.command == row.digest)
    best = times.order_by((durations.c.label == row.shown.label).desc(), durations.c.at.desc())
    return tx.db.scalar(best.limit(1))
