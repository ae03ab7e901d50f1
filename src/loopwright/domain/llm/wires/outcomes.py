"""What an outside agent's call is charged, and when its failures mean that it must stop."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from loopwright.domain.agent.schema import TurnResult
from loopwright.domain.llm.budget import Quote
from loopwright.domain.llm.completions import ApiFault, Completion, ModelCall
from loopwright.domain.llm.models import Usage
from loopwright.domain.llm.wires.masking import masked

MOST_FAILURES = 5
_TOKENS_A_SECOND = 100


@dataclass(frozen=True)
class Attempt:
    """A call that was passed on, and is over."""

    outcome: Completion | ApiFault
    is_counted: bool = False
    """Whether the server gave its final count of the tokens."""
    dropped_after: float | None = None
    """The agent hung up after this many seconds, so a fault says nothing about the model."""

    @property
    def reached(self) -> bool:
        return isinstance(self.outcome, Completion) or self.outcome.reached

    @property
    def is_estimate(self) -> bool:
        return self.reached and not self.is_counted

    def without(self, secrets: Mapping[str, str]) -> "Attempt":
        if isinstance(outcome := self.outcome, ApiFault):
            return self
        return replace(self, outcome=replace(outcome, content=masked(outcome.content, secrets)))

    def priced(self, call: ModelCall) -> ModelCall:
        return replace(call, info=call.info.in_region(self.outcome.region))

    def billed(self, quote: Quote, max_tokens: int) -> Usage:
        """A model may write for minutes and show nothing, so hanging up on it is charged by the time."""
        outcome = self.outcome
        if isinstance(outcome, Completion):
            return outcome.billed if self.is_counted else quote.lost_usage(max_tokens, outcome.usage)
        if not outcome.seen:
            return quote.billed(outcome, max_tokens)
        if self.is_counted:
            return outcome.seen
        written = max(outcome.seen.output, round((self.dropped_after or 0) * _TOKENS_A_SECOND))
        seen = outcome.seen.model_copy(update={"output": written})
        return quote.billed(replace(outcome, seen=seen), max_tokens)


def reason_to_stop(failure: TurnResult, in_a_row: int) -> TurnResult | None:
    """Some agents would retry for ever. An outage is waited out, as it is for the built-in maker."""
    if failure.kind == "held":
        return failure
    if in_a_row < MOST_FAILURES or failure.outage:
        return None
    if failure.kind != "rejected":
        return failure
    reason = f"{in_a_row} of the agent's model calls in a row failed or were refused. {failure.reason}"
    return TurnResult(kind="rejected", reason=reason)


def told_to_agent(stop: TurnResult) -> str:
    """An account's error may quote a part of the key, so the agent is not given it."""
    return f"loopwright has put this run on hold ({stop.hold.kind})." if stop.hold else stop.reason
