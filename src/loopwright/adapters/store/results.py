"""Finds the work that ended runs left, which the user may have yet to merge, and its repositories."""

from __future__ import annotations

import shlex
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sqlalchemy import ColumnElement, select, true

from loopwright.adapters.host.kinds import run_kind
from loopwright.adapters.store.schema import runs
from loopwright.domain.common.text import clip, plural, with_full_stop
from loopwright.domain.runs.status import LIVE, SUCCESS, RunStatus

if TYPE_CHECKING:
    from loopwright.adapters.store.database import Tx


@dataclass(frozen=True)
class Work:
    key: str
    repo: str
    run: RunStatus
    """This is the bare record. Without a branch, its commit is only in the mirror."""


@dataclass
class Repository:
    name: str
    keys: list[str] = field(default_factory=list)
    """These are the keys of its runs."""
    last_started: float = 0
    live_since: float | None = None
    """Its oldest unfinished run started then."""
    has_live_stranger: bool = False


def repositories(tx: Tx) -> list[Repository]:
    found: dict[str, Repository] = {}
    query = select(runs.c.key, runs.c.repo, runs.c.started, runs.c.status, runs.c.strangers)
    for row in tx.db.execute(query.order_by(runs.c.started)):
        repo = found.setdefault(row.repo, Repository(row.repo))
        repo.keys.append(row.key)
        repo.last_started = row.started
        if row.status in LIVE:
            repo.live_since = repo.live_since or row.started
            repo.has_live_stranger |= bool(row.strangers)
    return list(found.values())


def work_left(tx: Tx) -> list[Work]:
    """List the runs that left a branch, or work that should have had one, newest first."""
    return _work(tx, true())


def verified_goals(tx: Tx, root: str) -> list[Work]:
    """List the verified goals that a run leaves to be landed if it fails, oldest first."""
    found = _work(tx, (runs.c.root == root) & (runs.c.key != root) & (runs.c.status == "verified"))
    return [each for each in reversed(found) if each.run.kind == "goal"]


def with_verified_goals(tx: Tx, root: str, run: RunStatus) -> str:
    """Return the reason of a run that has failed, and how to land the goals that it had verified."""
    if not (goals := [shlex.quote(each.run.id) for each in verified_goals(tx, root)]):
        return run.reason
    return (
        f"{with_full_stop(run.reason)} It had verified {plural(len(goals), 'goal')}: "
        f"{clip(', '.join(goals), 1000)}. "
        f"`loopwright land {shlex.quote(run.id)}` lands that work; a goal's id lands one alone."
    )


def _work(tx: Tx, among: ColumnElement[bool]) -> list[Work]:
    root, is_root = runs.alias(), runs.c.key == runs.c.root
    is_orphan = (runs.c.status == "verified") & root.c.status.not_in((*LIVE, *SUCCESS))
    query = (
        select(runs.c.key, runs.c.root, runs.c.repo, runs.c.record, root.c.record.label("root_record"))
        .join(root, root.c.key == runs.c.root)
        .where(among, runs.c.status.not_in(LIVE), runs.c.branch.is_not(None) | is_root | is_orphan)
    )
    found = []
    for row in tx.db.execute(query.order_by(runs.c.started.desc())):
        run = RunStatus.model_validate_json(row.record)
        is_work = run.commit not in (None, run.base) and run.kind != "verify" and not run.discarded
        if is_work and not run.branch and row.key != row.root:
            kind = run_kind(RunStatus.model_validate_json(row.root_record).kind)
            is_work = run.kind == "goal" and kind.leaves_goals
        if run.branch or is_work:
            found.append(Work(row.key, row.repo, run))
    return found
