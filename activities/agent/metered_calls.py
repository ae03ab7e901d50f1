"""The store's side of an outside agent's call: its admission, its charge and its place in the transcript."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

from loopwright.activities.agent.admission import has_answered, obey, reserve
from loopwright.adapters.store.database import Store, Tx
from loopwright.domain.agent.roles import ROLES
from loopwright.domain.agent.schema import Turn, TurnResult
from loopwright.domain.llm.budget import Quote
from loopwright.domain.llm.completions import Completion, ModelCall, read_completion, read_fault
from loopwright.domain.llm.models import Usage
from loopwright.domain.llm.transcripts import Block, summarise_call, text_block, tool_calls
from loopwright.domain.llm.wires.blocks import as_recorded, note_answered
from loopwright.domain.llm.wires.outcomes import Attempt
from loopwright.domain.runs.spec import Spec

T = TypeVar("T")


class CallRecords:
    """Writes the calls of one launch. Its subagents may call at once, so the writes take turns."""

    def __init__(self, store: Store, spec: Spec, most_calls: int) -> None:
        self.calls = 0
        self._store, self._spec, self._most_calls = store, spec, most_calls
        self._lock = asyncio.Lock()
        self._answered: set[str] | None = None

    async def admit(
        self, turn: Turn, quote: Quote, results: list[Block]
    ) -> tuple[int | TurnResult, list[Block]]:
        """Return the call's `max_tokens`, or why it cannot be made now, and the results that were new."""
        async with self._lock:
            has_calls_left = self.calls < self._most_calls
            admitted, new = await self._after(
                turn, results, lambda tx: _admit(tx, self._spec, turn, quote, has_calls_left)
            )
            self.calls += isinstance(admitted, int)
            return admitted, new

    async def refuse(self, turn: Turn, results: list[Block], reason: str) -> None:
        async with self._lock:
            await self._after(
                turn,
                results,
                lambda tx: _record_note(tx, turn, f"Refused a call: {reason}") if reason else None,
            )

    async def charge(
        self, turn: Turn, call: ModelCall, attempt: Attempt, billed: Usage, earlier_faults: int
    ) -> TurnResult | None:
        """Settle the call and keep its reply. Return how it failed, if it did."""
        async with self._lock:
            failure = await self._store.write_in(
                turn.root, _record_charge, self._spec, turn, call, attempt, billed, earlier_faults
            )
            self.calls -= not attempt.reached
            if isinstance(attempt.outcome, Completion) and self._answered:
                note_answered(self._answered, attempt.outcome.content)
            return failure

    async def _after(
        self, turn: Turn, results: list[Block], work: Callable[[Tx], T]
    ) -> tuple[T, list[Block]]:
        """Record the new results, and then do the work. Each request repeats the whole conversation."""
        key = turn.conversation.key
        if self._answered is None:
            self._answered = await self._store.read(_answered_calls, key)
        latest = {result["tool_use_id"]: result for result in results}
        new = [as_recorded(result) for call, result in latest.items() if call not in self._answered]

        def write(tx: Tx) -> T:
            if new:
                tx.transcripts.append(key, f"{turn.key}/results", "user", new)
            return work(tx)

        done = await self._store.write_in(turn.root, write)
        note_answered(self._answered, new)
        return done, new


def _answered_calls(tx: Tx, conversation: str) -> set[str]:
    answered: set[str] = set()
    note_answered(
        answered, (block for entry in tx.transcripts.entries(conversation) for block in entry.content)
    )
    return answered


def _record_note(tx: Tx, turn: Turn, text: str) -> None:
    tx.transcripts.append(turn.conversation.key, turn.key, "note", [text_block(text)])


def _admit(tx: Tx, spec: Spec, turn: Turn, quote: Quote, has_calls_left: bool) -> int | TurnResult:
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


def _record_charge(
    tx: Tx, spec: Spec, turn: Turn, call: ModelCall, attempt: Attempt, billed: Usage, earlier_faults: int
) -> TurnResult | None:
    outcome = attempt.outcome
    tx.ledger.settle(turn.key, billed, attempt.priced(call).info.cost(billed), attempt.is_estimate)
    if isinstance(outcome, Completion):
        return _record_completion(tx, turn, call, outcome)
    if attempt.dropped_after is not None:
        _record_note(tx, turn, "A call was dropped before its reply was whole.")
        return None
    answered_before = has_answered(tx, spec, turn.root, call)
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
