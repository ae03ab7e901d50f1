"""Finds the work that ended runs left, which the user may have yet to merge, and its repositories."""

from __future__ import annotations

import shlex
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sqlalchemy import ColumnElement, case, select

from loopwright.adapters.host.kinds import run_kind
from loopwright.adapters.store.schema import runs
from loopwright.domain.common.text import clip, plural, with_full_stop
from loopwright.domain.runs.schema import CONFLICTS
from loopwright.domain.runs.status import LIVE, SUCCESS, RunStatus

if TYPE_CHECKING:
    from loopwright.adapters.store.database import Tx

_ROOTS = runs.alias()


@dataclass(frozen=True)
class Work:
    key: str
    repo: str
    run: RunStatus
    """This is the bare record. Without a branch, its commit is only in the mirror."""
    pull_request: str | None = None
    is_continued: bool = False
    started: float = 0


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
    return [work for work in works(tx) if not work.run.discarded]


def with_verified_goals(run: RunStatus, verified: list[Work]) -> str:
    """Return the reason of a run that has failed, and how to land the goals that it had verified."""
    if not (goals := [shlex.quote(each.run.id) for each in verified]):
        return run.reason
    return (
        f"{with_full_stop(run.reason)} It had verified {plural(len(goals), 'goal')}: "
        f"{clip(', '.join(goals), 1000)}. "
        f"`loopwright land {shlex.quote(run.id)}` lands that work; a goal's id lands one alone."
    )


def works(tx: Tx, *among: ColumnElement[bool], limit: int | None = None) -> list[Work]:
    """List the results of these runs, discarded ones too, newest first."""
    is_root = runs.c.key == runs.c.root
    is_orphan = (runs.c.status == "verified") & _ROOTS.c.status.not_in((*LIVE, *SUCCESS))
    is_orphan &= runs.c.phase != CONFLICTS  # Resolving a conflict is no result by itself.
    was_discarded = runs.c.record.contains('"discarded":"')
    query = (
        select(runs.c.key, runs.c.repo, runs.c.record, runs.c.continued_by, runs.c.started)
        .add_columns(case((is_root, None), else_=_ROOTS.c.record).label("root_record"))
        .join(_ROOTS, _ROOTS.c.key == runs.c.root)
        .where(*among, runs.c.status.not_in(LIVE))
        .where(runs.c.branch.is_not(None) | is_root | is_orphan | was_discarded)
    )
    found = []
    for row in tx.db.execute(query.order_by(runs.c.started.desc()).limit(limit)):
        run = RunStatus.model_validate_json(row.record)
        root = RunStatus.model_validate_json(row.root_record) if row.root_record else run
        is_work = run.commit not in (None, run.base) and run.kind != "verify"
        if is_work and root is not run:
            is_work = run.kind == "goal" and run_kind(root.kind).leaves_goals
        if (run.branch or run.discarded or is_work) and not run.dismissed:
            # A triage opens the pull requests of its fixes, so the root has the posts.
            posted = (post.url for post in root.published if run.branch and post.branch == run.branch)
            url = next(posted, run.pull_request)
            found.append(Work(row.key, row.repo, run, url, bool(row.continued_by), row.started))
    return found
