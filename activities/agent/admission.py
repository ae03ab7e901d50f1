"""Decides whether a model call may go ahead. Every call passes here, whichever agent makes it."""

import time
from datetime import datetime, timedelta

from loopwright.adapters.store.controls import ControlRow
from loopwright.adapters.store.database import Tx
from loopwright.domain.agent.schema import Turn, TurnResult
from loopwright.domain.llm.budget import Payer, Quote, admit, reserved_budget, shortfall_reply
from loopwright.domain.runs.control import WaitReason
from loopwright.domain.runs.spec import Spec


def obey(tx: Tx, control: ControlRow) -> TurnResult | None:
    """Say why the run's agents must not call a model now, if there is a reason."""
    if tx.records.has_ended(control.root):
        return TurnResult(kind="rejected", reason="The run that it is part of has ended.")
    if control.paused:
        return TurnResult(kind="held", hold=WaitReason(kind="paused"))
    if (throttled := control.throttled_until - time.time()) > 0:
        return TurnResult(kind="later", seconds=throttled)
    return None


def reserve(tx: Tx, spec: Spec, turn: Turn, control: ControlRow, quote: Quote) -> int | TurnResult:
    """Reserve the call's worst cost under `turn.key` and return its `max_tokens`, or say why not."""
    role, model = turn.conversation.role, turn.conversation.model
    today = datetime.now().astimezone().replace(hour=0, minute=0, second=0, microsecond=0)
    payer = Payer(turn.key, turn.root, turn.run, today.date().isoformat(), role, model)
    held = reserved_budget(role, control.budget, spec.lineup, spec.options.learn)
    run = tx.ledger.account(turn.root, control.budget - held)
    day = tx.ledger.account(payer.day, control.daily_budget)
    max_tokens = admit(quote, run, day)
    if isinstance(max_tokens, str):
        return shortfall_reply(max_tokens, control.budget, run, day, today + timedelta(days=1))
    lost = quote.lost_usage(max_tokens)
    tx.ledger.reserve(payer, quote.worst_cost(max_tokens), lost, quote.model.cost(lost))
    return max_tokens
