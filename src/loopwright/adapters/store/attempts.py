"""Reads the attempts at a goal from their own records."""

from __future__ import annotations

from typing import TYPE_CHECKING

from loopwright.domain.llm.models import to_dollars
from loopwright.domain.runs.attempts import ATTEMPTS, KeptAttempt, attempt_name, rival_of
from loopwright.domain.runs.requests import GoalRequest
from loopwright.domain.runs.schema import child_key
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import Attempt, RunStatus
from loopwright.domain.workspace.changes import WorkSummary

if TYPE_CHECKING:
    from loopwright.adapters.store.database import Tx


def attempts_of(tx: Tx, key: str, run: RunStatus) -> list[Attempt]:
    """List the attempts that have begun."""
    if not any(child.phase == ATTEMPTS for child in run.children):
        return []
    kept, attempts = tx.results.get(key, KeptAttempt), []
    for number, own in _keys(tx, key, tx.records.spec(key)).items():
        record, spec = tx.records.bare(own), tx.records.spec(own)
        work = tx.results.get(own, WorkSummary, record.commit or "")
        changes = work.changes if work else []
        attempt = Attempt(
            number=number,
            maker=spec.options.maker,
            model=_model(tx, key, own, spec),
            cost_usd=to_dollars(tx.ledger.account(own).spent),
            files=len(changes),
            added=sum(each.added for each in changes),
            removed=sum(each.removed for each in changes),
            # 0.1.0 did not record its choice, but took the attempt's commit as it was.
            kept=record.id == kept.id if kept else bool(run.commit) and record.commit == run.commit,
            **record.model_dump(include={"id", "status", "reason", "iterations"}),
        )
        attempts.append(attempt)
    return attempts


def take_the_winner(tx: Tx, key: str, spec: Spec) -> None:
    """Give a race's spec the maker and model of the attempt that was kept, or else of the first."""
    if isinstance(spec.request, GoalRequest) and spec.request.rivals:
        kept = tx.results.get(key, KeptAttempt)
        won = (n for n, own in _keys(tx, key, spec).items() if kept and tx.records.bare(own).id == kept.id)
        spec.request = spec.request.model_copy(update=rival_of(spec.request.rivals, next(won, 1)).fields)


def _keys(tx: Tx, key: str, spec: Spec) -> dict[int, str]:
    count = spec.request.attempts if isinstance(spec.request, GoalRequest) else 0
    keys = {number: child_key(key, attempt_name(number)) for number in range(1, count + 1)}
    return {number: own for number, own in keys.items() if tx.records.exists(own)}


def _model(tx: Tx, root: str, key: str, spec: Spec) -> str:
    """A maker whose model is not pinned may have moved up the tiers, and may use a lower one for chores."""
    tiers = {model for tier, model in spec.lineup.tiers.items() if tier != "grader" or not spec.maker}
    used = [cost.model for cost in tx.ledger.costs(root, key) if cost.role == "maker" and cost.model in tiers]
    return spec.lineup.first_maker if spec.lineup.pinned or not used else used[-1]
