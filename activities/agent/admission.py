"""Decides whether a model call may go ahead. Every call passes here, whichever agent makes it.

The call's worst cost is reserved against the run's budget, its share of that and the daily cap, and the true
cost is settled afterwards. So agents that call at once cannot pass a limit together. When little is left,
`max_tokens` is lowered to fit. A call that must wait gets that as its answer, and its workflow does the
waiting.
"""

import time
from dataclasses import replace
from datetime import datetime, timedelta

from loopwright.adapters.store.controls import ControlRow
from loopwright.adapters.store.database import Tx
from loopwright.adapters.store.shares import own_budget
from loopwright.domain.agent.schema import Turn, TurnResult
from loopwright.domain.llm.accounts import Account, Payer, token_limit
from loopwright.domain.llm.budget import (
    Quote,
    admit,
    admit_free,
    reserved_budget,
    reserved_tokens,
    shortfall_reply,
)
from loopwright.domain.llm.completions import ModelCall
from loopwright.domain.llm.models import Nanos, Usage, to_dollars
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
    if quote.model.is_free:
        allowed = _admit_free(tx, spec, turn, control, quote)
        if isinstance(allowed, TurnResult):
            return allowed
        if not quote.searches:  # Only a search would cost money.
            tx.ledger.reserve(payer, 0, Usage(input=quote.known_tokens + quote.new_tokens, output=allowed), 0)
            return allowed
        quote = replace(quote, usual=allowed)
    budget, run = _tightest_account(tx, spec, turn, control)
    day = tx.ledger.account(payer.day, control.daily_budget)
    max_tokens = admit(quote, run, day)
    if isinstance(max_tokens, str):
        reply = shortfall_reply(max_tokens, budget, run, day, today + timedelta(days=1))
        if spec.racers and budget < control.budget and reply.kind == "out_of_budget":
            reply.reason += " That is this attempt's share of the run's budget."
        return reply
    lost = quote.lost_usage(max_tokens)
    tx.ledger.reserve(payer, quote.worst_cost(max_tokens), lost, quote.model.cost(lost), day.limit)
    return max_tokens


def _tightest_account(tx: Tx, spec: Spec, turn: Turn, control: ControlRow) -> tuple[Nanos, Account]:
    """Return the root's budget and account, or the run's own if its share leaves it less."""
    role, budget = turn.conversation.role, control.budget
    # What a verifier must leave is for the root's last steps, so its children divide the rest.
    divided = budget - reserved_budget("verifier", budget, spec.lineup, spec.options.learn)
    own = own_budget(tx, spec, turn, budget, divided)
    # Shares keep each child's verifier funded. Sums in dollars do not, since they may exceed the whole.
    is_shared = own is not None and not (spec.allowance and spec.allowance.dollars)
    limit = divided if is_shared else budget - reserved_budget(role, budget, spec.lineup, spec.options.learn)
    whole = tx.ledger.account(turn.root, limit)
    if own is None:
        return budget, whole
    account = tx.ledger.account(turn.run, own - reserved_budget(role, own, spec.lineup, learns=False))
    return (own, account) if account.room <= whole.room else (budget, whole)


def _admit_free(tx: Tx, spec: Spec, turn: Turn, control: ControlRow, quote: Quote) -> int | TurnResult:
    """No budget in dollars stops a free model, so a run has a limit on such tokens, which is shared too."""
    root = spec if turn.run == turn.root else tx.records.spec(turn.root)
    limits: dict[str | None, int] = {None: token_limit(root.options, control.budget)}
    if spec.racers:
        limits = {turn.run: limits[None] // spec.racers}
    elif spec.allowance and (budget := to_dollars(control.budget)):
        limits[turn.run] = round(limits[None] * spec.allowance.of(budget) / budget)
    found = []
    for run, limit in limits.items():
        held = reserved_tokens(turn.conversation.role, limit, spec.options.learn)
        found.append((tx.ledger.free_tokens(turn.root, limit - held, run), limit))
    return admit_free(quote, *min(found, key=lambda each: each[0].room))


def has_answered(tx: Tx, spec: Spec, root: str, call: ModelCall) -> bool:
    """Tell whether the model's server has served this run, which shows it to be the right one."""
    served = {name for name, info in spec.lineup.models.items() if info.server == call.info.server}
    return any(cost.model in (call.model, *served) for cost in tx.ledger.costs(root, root))
