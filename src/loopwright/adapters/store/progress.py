"""The commands that are under way, and how long each took the last time."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sqlalchemy import bindparam, delete, insert, select

from loopwright.adapters.store.schema import durations, progress, runs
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
    .where(runs.c.root == bindparam("root"), runs.c.status.in_(LIVE), progress.c.seen > bindparam("since"))
)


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
        for row in tx.db.execute(_UNDER_WAY, {"root": root, "since": now - SILENT_AFTER})
        if part is None or f"{row.id}/".startswith(f"{part}/")
    ]
    return in_order(
        sorted(found, key=lambda each: (each.run, each.kind, each.label, each.number, each.command))
    )


def publish(tx: Tx, rows: Sequence[ProgressRow]) -> None:
    values = {
        row.key: {"key": row.key, "run": row.run, "since": row.since, "shown": row.shown.model_dump_json()}
        for row in _still_here(tx, rows)
    }
    if values:
        tx.db.execute(delete(progress).where(progress.c.key.in_(values)))
        tx.db.execute(insert(progress).values(seen=time.time()), list(values.values()))


def withdraw(tx: Tx, rows: Sequence[ProgressRow]) -> None:
    """Remove the rows of commands that have ended, and those that dead workers have left."""
    now, rows = time.time(), _still_here(tx, rows)
    is_abandoned = progress.c.seen < now - _ABANDONED_AFTER
    tx.db.execute(delete(progress).where(progress.c.key.in_([row.key for row in rows]) | is_abandoned))
    for row in rows:
        _keep_duration(tx, row, now)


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


def _keep_duration(tx: Tx, row: ProgressRow, now: float) -> None:
    """A stranger's code says nothing of how long the owner's takes."""
    owners = select(runs.c.repo).where(runs.c.key == row.run, ~runs.c.strangers)
    if row.took is not None and (repo := tx.db.scalar(owners)) is not None:
        which = {"repo": repo, "command": row.digest, "label": row.shown.label}
        tx.db.execute(delete(durations).where(durations.c.at < now - _DURATIONS_KEPT))
        tx.db.execute(delete(durations).filter_by(**which))
        tx.db.execute(insert(durations), which | {"seconds": round(row.took, 1), "at": now})
