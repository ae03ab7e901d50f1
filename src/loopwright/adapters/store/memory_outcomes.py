"""Joins the uses of memory to how the runs turned out, and to what they cost.

Nothing here is stored, so a later merge or discard counts by itself.
"""

from collections import defaultdict
from typing import Any

from sqlalchemy import func, select

from loopwright.adapters.store.database import Tx
from loopwright.adapters.store.fates import Fates
from loopwright.adapters.store.results import Work
from loopwright.adapters.store.schema import charges, memory_uses, runs
from loopwright.domain.llm.models import to_dollars
from loopwright.domain.runs.fates import Outcome
from loopwright.domain.runs.outcomes import outcome_of_chain, outcome_of_run
from loopwright.domain.runs.status import RunStatus
from loopwright.domain.verify.verdicts import Verification
from loopwright.features.memory.schema.credit import Attempt, Spending

_WORKING_ROLES = ("maker", "assistant")
_ABOUT_MEMORY = ("evaluate", "distill")
_MAKE_NOTHING = (*_ABOUT_MEMORY, "verify")


def attempts(tx: Tx, repo: str) -> list[Attempt]:
    """List the work that used this memory and whose outcome is evidence about it."""
    if not (uses := _uses_by_root(tx, repo)):
        return []
    replies = select(charges.c.id).where(charges.c.root == runs.c.key, charges.c.role.in_(_WORKING_ROLES))
    # Asking for a state by name would make SQLite scan that index for each run.
    has_worked = replies.where(charges.c.state != "open", charges.c.output > 0).exists()
    query = select(runs, has_worked.label("has_worked"))
    rows = {row.key: row for row in tx.db.execute(query.where(runs.c.repo == repo))}
    fates, results = Fates(tx, whole=True), defaultdict[str, list[Work]](list)
    for work in fates.every():
        if work.key in rows:
            results[rows[work.key].root].append(fates.work(work.key) or work)

    found = []
    for chain in _chains(rows):
        records = {row.key: RunStatus.model_validate_json(row.record) for row in chain}
        making = (row for row in chain if records[row.key].kind not in _MAKE_NOTHING)
        counted = [row for row in making if row.has_worked and not row.untrusted]
        works = [work for row in chain for work in results[row.key]]
        works = [work for work in works if work.key in records] or works  # A triage's results are its parts'.
        outcome = outcome_of_chain(
            [_outcome(tx, records[row.key], row.evidence) for row in counted],
            [fates.of(work).fate for work in works],
            by_command=any(work.run.discarded for work in works),
        )
        if outcome and counted:
            by_kind = [uses[row.key] for row in counted]
            used = (each for kinds in by_kind for each in kinds["used"] | (kinds["named"] or kinds["given"]))
            named = (each for kinds in by_kind for each in kinds["named"])
            found.append(
                Attempt(chain[0].goal, outcome, counted[-1].started, frozenset(used), frozenset(named))
            )
    return found


def spending(tx: Tx, repo: str) -> list[Spending]:
    query = (
        select(runs.c.key, runs.c.record, charges.c.role, func.sum(charges.c.cost))
        .join(charges, charges.c.root == runs.c.key)
        .where(runs.c.repo == repo, charges.c.state != "open")
        .group_by(runs.c.key, charges.c.role)
    )
    found = []
    for key, record, role, cost in tx.db.execute(query).all():
        kind = RunStatus.model_validate_json(record).kind
        job = getattr(tx.records.spec(key).request, "job", "") if kind in _ABOUT_MEMORY else ""
        found.append(Spending(kind, job, role, to_dollars(int(cost))))
    return found


def _uses_by_root(tx: Tx, repo: str) -> defaultdict[str, defaultdict[str, set[str]]]:
    query = select(runs.c.root, memory_uses.c.kind, memory_uses.c.entry)
    query = query.join(runs, runs.c.key == memory_uses.c.run).where(memory_uses.c.repo == repo)
    found = defaultdict[str, defaultdict[str, set[str]]](lambda: defaultdict(set))
    for root, kind, entry in tx.db.execute(query):
        found[root][kind].add(entry)
    return found


def _chains(rows: dict[str, Any]) -> list[list[Any]]:
    """Group the root runs into chains of revisions, each oldest first."""
    revisions = {row.continued_by for row in rows.values() if row.key == row.root}
    chains = [[row] for row in rows.values() if row.key == row.root and row.key not in revisions]
    for chain in chains:
        while later := rows.get(chain[-1].continued_by):
            chain.append(later)
    return chains


def _outcome(tx: Tx, run: RunStatus, evidence: str | None) -> Outcome | None:
    if evidence and (not run.ended or run.status == "unverified"):
        return outcome_of_run(run, tx.blobs.load(evidence, Verification).outcome)
    return outcome_of_run(run, "")
