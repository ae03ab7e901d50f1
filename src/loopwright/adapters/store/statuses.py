"""Puts a run's status together, from its record and from all else that the store has about it."""

from __future__ import annotations

import time
from functools import partial
from typing import TYPE_CHECKING, Any

from sqlalchemy import bindparam, func, select

from loopwright.adapters.host.kinds import run_kind
from loopwright.adapters.store.attempts import attempts_of
from loopwright.adapters.store.fates import chain_keys, fill_fate, verified_goals
from loopwright.adapters.store.progress import under_way
from loopwright.adapters.store.results import with_verified_goals
from loopwright.adapters.store.schema import accounts, events, runs
from loopwright.domain.common.base import format_duration
from loopwright.domain.llm.accounts import token_limit
from loopwright.domain.llm.models import to_dollars, to_nanos
from loopwright.domain.runs.hosts import silent_host
from loopwright.domain.runs.next_steps import next_step
from loopwright.domain.runs.outages import Outage, UnsavedWork
from loopwright.domain.runs.receipts import IterationEvidence, Receipt, Round, labelled, told_apart
from loopwright.domain.runs.requests import GoalRequest
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import ChildStatus, Event, RunStatus
from loopwright.domain.verify.verdicts import CriterionResult, Verification
from loopwright.domain.workspace.changes import WorkSummary
from loopwright.domain.workspace.network import RefusedHost

if TYPE_CHECKING:
    from loopwright.adapters.store.database import Tx

_RECENT_EVENTS = 200

_ALL_EVENTS = select(events).where(events.c.run == bindparam("key"))
_EVENTS = _ALL_EVENTS.order_by(events.c.position.desc()).limit(_RECENT_EVENTS)
_CHILDREN = (
    select(runs.c.id, runs.c.phase, runs.c.status, runs.c.goal, runs.c.activity)
    .add_columns((func.coalesce(accounts.c.spent, 0) / 1e9).label("cost_usd"))
    .outerjoin(accounts, accounts.c.name == runs.c.key)
    .where(runs.c.root == bindparam("key"), runs.c.key != bindparam("key"))
    .order_by(runs.c.started)
)


def status_of(tx: Tx, row: Any) -> RunStatus:
    key = row.key
    status = RunStatus.model_validate_json(row.record)
    tx.sql.prefetch(
        *(partial(tx.blobs.bytes, ref) for ref in (row.spec, row.submission, row.evidence) if ref),
        lambda: tx.ledger.account(key),
        lambda: tx.ledger.costs(row.root, key),
        lambda: _events(tx, key),
        lambda: _children(tx, key),
        lambda: tx.results.get(key, WorkSummary, status.commit or ""),
        lambda: tx.results.all(key, RefusedHost),
        lambda: tx.results.get(key, UnsavedWork) if status.ended else tx.results.get(row.root, Outage),
        lambda: status.ended or tx.controls.get(row.root),
    )
    spec = tx.blobs.load(row.spec, Spec)
    status.goal, status.repo = spec.shown_goal, spec.site.origin
    status.includes_uncommitted, status.withheld_edits = spec.snapshot, spec.withheld_edits
    status.continues = spec.request.continues if isinstance(spec.request, GoalRequest) else None
    status.continued_by = row.continued_by and tx.records.workflow(row.continued_by)[0]
    if post := spec.legacy.pull_request:
        status.pull_request = status.pull_request or post.url
    status.answer = tx.blobs.text(row.submission) if row.submission else None
    status.cost_usd = to_dollars(tx.ledger.account(key).spent)
    status.costs = tx.ledger.costs(row.root, key)
    if any(info.is_free for info in spec.lineup.models.values()):
        root = spec if row.root == key else tx.records.spec(row.root)
        status.token_budget = token_limit(root.options, to_nanos(status.limits.budget))
    status.events, status.children = _events(tx, key), _children(tx, key)
    status.criteria = [CriterionResult(**criterion.model_dump()) for criterion in spec.criteria]
    work = tx.results.get(key, WorkSummary, status.commit or "")
    if row.evidence:
        evidence = tx.blobs.load(row.evidence, Verification)
        judged = {criterion.id for criterion in evidence.criteria}
        unjudged = [criterion for criterion in status.criteria if criterion.id not in judged]
        status.criteria = [*evidence.criteria, *unjudged]
        status.guard, status.judged_commit = evidence.guard, evidence.commit
        if work and work.judged_as == evidence.commit:
            status.judged_commit = status.commit
        status.remarks = evidence.remarks
        holds = evidence.outcome in ("passed", "needs_human") and not status.caveat
        status.proof = evidence.proof if holds or status.succeeded else None
    if work:
        status.commit_message, status.unsigned = work.commit_message, work.unsigned
        status.changes, status.closing_words = work.changes, work.closing_words
    status.attempts = attempts_of(tx, key, status)
    status.following = [each.status for each in tx.followers.of(key, spec)]
    status.refused_hosts = tx.results.all(key, RefusedHost)
    kind = run_kind(status.kind)
    if status.has_begun:
        kind.fill_status(tx, key, status, row.submission)
    if kind.leaves_goals and status.ended and not status.succeeded:
        status.reason = with_verified_goals(status, verified_goals(tx, key))
    if status.status == "running":
        status.reason, status.activity = _hindrance(tx, key, row.root), row.activity
    if not status.ended:
        status.commands = under_way(tx, row.root, None if row.root == key else row.id)
    if status.ended and (unsaved := tx.results.get(key, UnsavedWork)):
        status.unsaved = unsaved.reason
    fixes = spec.request.fired.open_fixes if spec.request.fired and status.succeeded else []
    step, fixes = fill_fate(tx, key, status, fixes) if status.ended else ("", [])
    status.next_step = step or next_step(status, kind.next_step, fixes)
    if (status.status, status.fate) == ("verified", "open") and (row.root != key or status.continues):
        parent = tx.records.bare(tx.records.root(chain_keys(tx, key)[0]))
        status.holds_discarded = run_kind(parent.kind).discarded_under(tx, key)
    return status


def receipt_of(tx: Tx, row: Any) -> Receipt:
    key, status, baseline = row.key, status_of(tx, row), row.baseline
    before = tx.blobs.load(baseline, Verification).criteria if baseline else []
    iterations = tx.results.all(key, IterationEvidence)
    refs = labelled(baseline, iterations, run_kind(status.kind).has_iterations)
    rounds = [Round.of(label, tx.blobs.load(ref, Verification)) for label, ref in refs.items()]
    return Receipt(
        **dict(status),
        newest_revision=tx.records.workflow(tx.records.newest_revision(key))[0]
        if status.continued_by
        else None,
        outputs={c.id: tx.blobs.text(c.check.output) for c in status.criteria if c.check},
        baseline=[f"{c.check.command}: {c.check.outcome}" for c in before if c.check],
        rounds=told_apart(rounds, status.iterations),
    )


def _children(tx: Tx, key: str) -> list[ChildStatus]:
    rows = tx.sql.all(_CHILDREN, key=key)
    return [ChildStatus.model_validate(row._asdict()) for row in rows]


def _hindrance(tx: Tx, key: str, root: str) -> str:
    if cause := tx.records.retrying(root):
        left = tx.controls.get(root).throttled_until - time.time()
        return f"{cause} Trying again" + (f" in {format_duration(left)}." if left >= 1 else ".")
    host = tx.hosts.silent_host_of(key) or (root != key and tx.hosts.silent_host_of(root))
    return silent_host(host) if host else ""


def _events(tx: Tx, key: str) -> list[Event]:
    rows = tx.sql.all(_EVENTS, key=key)
    return [Event.model_validate(row._asdict()) for row in reversed(rows)]
