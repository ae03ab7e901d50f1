"""The store's side of an outside agent's call: its admission, its charge and its place in the transcript."""

import time

from loopwright.activities.agent.admission import obey, reserve
from loopwright.adapters.store.database import Tx
from loopwright.domain.agent.roles import ROLES
from loopwright.domain.agent.schema import Turn, TurnResult
from loopwright.domain.agent.tools import summarise_call
from loopwright.domain.llm.budget import Quote
from loopwright.domain.llm.completions import Completion, ModelCall, read_completion, read_fault
from loopwright.domain.llm.models import Usage
from loopwright.domain.llm.transcripts import Block, text_block, tool_calls
from loopwright.domain.llm.wires.blocks import note_answered
from loopwright.domain.llm.wires.outcomes import Attempt
from loopwright.domain.runs.spec import Spec


def answered_calls(tx: Tx, conversation: str) -> set[str]:
    answered: set[str] = set()
    note_answered(
        answered, (block for entry in tx.transcripts.entries(conversation) for block in entry.content)
    )
    return answered


def record_results(tx: Tx, turn: Turn, results: list[Block]) -> None:
    if results:
        tx.transcripts.append(turn.conversation.key, f"{turn.key}/results", "user", results)


def record_refusal(tx: Tx, turn: Turn, results: list[Block], failure: TurnResult | None) -> None:
    record_results(tx, turn, results)
    if failure:
        _record_note(tx, turn, f"Refused a call: {failure.hold.reason if failure.hold else failure.reason}")


def _record_note(tx: Tx, turn: Turn, text: str) -> None:
    tx.transcripts.append(turn.conversation.key, turn.key, "note", [text_block(text)])


def admit_call(tx: Tx, spec: Spec, turn: Turn, quote: Quote, has_calls_left: bool) -> int | TurnResult:
    """Return the call's `max_tokens`, or say why it must wait, or why the agent must stop."""
    control, conversation = tx.controls.get(turn.root), turn.conversation
    must_wait = obey(tx, control)
    if must_wait and must_wait.kind != "later":
        return must_wait
    is_steered = ROLES[conversation.role].steered and control.steering
    if is_steered and len(control.steering) > tx.transcripts.head(conversation.key).steering:
        return TurnResult(kind="unfinished", reason="The user has sent a message, which comes next.")
    if not has_calls_left:
        return TurnResult(kind="unfinished", reason="The agent has reached its limit of turns.")
    return must_wait or reserve(tx, spec, turn, control, quote)


def record_charge(
    tx: Tx, spec: Spec, turn: Turn, call: ModelCall, attempt: Attempt, billed: Usage, earlier_faults: int
) -> TurnResult | None:
    """Settle the call and keep its reply. Return how it failed, if it did."""
    outcome = attempt.outcome
    tx.ledger.settle(turn.key, billed, attempt.priced(call).info.cost(billed), attempt.is_estimate)
    if isinstance(outcome, Completion):
        return _record_completion(tx, turn, call, outcome)
    if attempt.dropped_after is not None:
        _record_note(tx, turn, "A call was dropped before its reply was whole.")
        return None
    answered_before = tx.ledger.account(turn.root).spent > 0
    failure = read_fault(outcome, call, spec.options.backoff, earlier_faults, answered_before)
    if failure.kind == "fault":
        tx.controls.throttle(
            turn.root, time.time() + failure.seconds, f"{failure.reason} {failure.remedy}".strip()
        )
    _record_note(tx, turn, failure.hold.reason if failure.hold else failure.reason)
    return failure


def _record_completion(tx: Tx, turn: Turn, call: ModelCall, completion: Completion) -> TurnResult | None:
    """The agent deals with a cut or malformed reply itself, so the transcript keeps that too."""
    tx.controls.end_throttle(turn.root, time.time())
    if completion.stop_reason == "refusal":
        refusal = read_completion(completion, call)
        tx.records.note(turn.run, "refusal", f"{turn.conversation.role}: {refusal.reason}")
        _record_note(tx, turn, refusal.reason)
        return refusal
    tx.transcripts.append(turn.conversation.key, turn.key, "assistant", completion.content)
    calls = tool_calls(completion.content)
    tx.records.set_activity(turn.run, summarise_call(calls[0]["name"], calls[0]["input"]) if calls else "")
    return None
