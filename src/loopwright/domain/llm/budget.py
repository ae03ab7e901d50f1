"""Whether a model call may go ahead, and with how many tokens."""

from bisect import bisect_right
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from loopwright.domain.agent.schema import TurnResult
from loopwright.domain.common.text import dollars
from loopwright.domain.llm.accounts import Account
from loopwright.domain.llm.completions import ApiFault, Completion
from loopwright.domain.llm.models import DEAREST_REGION, ModelInfo, Nanos, Usage, to_dollars
from loopwright.domain.llm.routing import Lineup
from loopwright.domain.llm.transcripts import BYTES_A_TOKEN
from loopwright.domain.runs.control import LIFT_THE_CAP, WaitReason
from loopwright.domain.runs.options import RoleName

Shortfall = Literal["busy", "out_of_budget", "daily_cap"]

CACHE_SECONDS = 240.0  # An entry lasts five minutes from the start of the reply that used it.
_LONG_CACHE_SECONDS = 3600.0
_TOKENS_A_SEARCH = 15_000
_UNSEEN_OUTPUT = 1000  # Thinking is billed but not streamed.
_A_LAST_STEP = Usage(cache_write=100_000, output=32_000)


@dataclass(frozen=True)
class Quote:
    """A call that an agent would like to make."""

    model: ModelInfo
    known_tokens: int
    new_bytes: int
    usual: int
    least: int
    searches: int = 0
    long_cache: bool = False
    uncounted_bytes: int | None = None
    """The bytes that `known_tokens` does not cover, if `new_bytes` has a margin on top of them."""

    @property
    def new_tokens(self) -> int:
        return self.new_bytes // BYTES_A_TOKEN + 1

    @property
    def longest_prompt(self) -> int:
        """Dense text takes up to a token a byte. A prompt beyond the context is not billed."""
        uncounted = self.new_bytes if self.uncounted_bytes is None else self.uncounted_bytes
        return max(
            self.known_tokens + self.new_tokens, min(self.known_tokens + uncounted, self.model.context)
        )

    def worst_cost(self, max_tokens: int) -> Nanos:
        """Price the whole prompt as written anew, since the cache may have expired, in the dearest region.

        After each search the model is called again: it reads all that came before, and has `max_tokens` anew.
        """
        prompt, added = self.longest_prompt, _TOKENS_A_SEARCH + max_tokens
        usage = self._writing(prompt + self.searches * added)
        usage.cache_read = sum(prompt + earlier * added for earlier in range(self.searches))
        usage.output, usage.searches = max_tokens * (self.searches + 1), self.searches
        return self.model.in_region(DEAREST_REGION).cost(usage)

    def _writing(self, tokens: int, cache_read: int = 0) -> Usage:
        return Usage(
            cache_read=cache_read, **{"cache_write_1h" if self.long_cache else "cache_write": tokens}
        )

    def lost_usage(self, max_tokens: int, seen: Usage | None = None) -> Usage:
        """Estimate what a call was billed when its stream never ended."""
        usage = seen or self._writing(self.new_tokens, cache_read=self.known_tokens)
        most = max_tokens * (self.searches + 1)
        return usage.model_copy(update={"output": min(most, usage.output + _UNSEEN_OUTPUT)})

    def billed(self, outcome: Completion | ApiFault, max_tokens: int) -> Usage:
        if isinstance(outcome, Completion):
            return outcome.billed
        return self.lost_usage(max_tokens, outcome.seen) if outcome.reached else Usage()

    def tokens_within(self, account: Account) -> int:
        room = account.limit - account.spent - account.reserved
        if room >= self.worst_cost(self.usual):
            return self.usual
        # Cost is not linear in the tokens where a long prompt has a higher price.
        return max(bisect_right(range(self.usual), room, key=self.worst_cost) - 1, 0)


def admit(quote: Quote, run: Account, day: Account) -> int | Shortfall:
    """Return the `max_tokens` to send, or why the call cannot be made now."""
    in_run, in_day = quote.tokens_within(run), quote.tokens_within(day)
    if (in_run < quote.usual and run.reserved) or (in_day < quote.usual and day.reserved):
        return "busy"  # Calls in flight usually cost far less than they reserved.
    if in_run < quote.least:
        return "out_of_budget"
    if in_day < quote.least:
        return "daily_cap"
    return min(in_run, in_day)


def admit_free(quote: Quote, tokens: Account, allowed: int) -> int | TurnResult:
    """Return a free model's `max_tokens`, or why it cannot be called. `allowed` is the run's whole limit."""
    room = tokens.limit - tokens.spent - tokens.reserved - quote.known_tokens - quote.new_tokens
    if room < quote.usual and tokens.reserved:
        return TurnResult(kind="later")
    if room >= quote.least:
        return min(room, quote.usual)
    reason = (
        f"With {tokens.spent:,} tokens of free models used, another call could exceed the limit of "
        f"{allowed:,} (setting `token_budget`)."
    )
    return TurnResult(kind="out_of_budget", reason=reason)


def shortfall_reply(
    why: Shortfall, budget: Nanos, run: Account, day: Account, midnight: datetime
) -> TurnResult:
    if why == "busy":
        return TurnResult(kind="later")
    if why == "out_of_budget":
        spent, limit = dollars(to_dollars(run.spent)), dollars(to_dollars(budget))
        reason = f"With {spent} spent, another call could exceed the budget of {limit}."
        return TurnResult(kind="out_of_budget", reason=reason)
    cap = dollars(to_dollars(day.limit))
    reason = f"The daily cap of {cap} is reached. {LIFT_THE_CAP}"
    return TurnResult(kind="held", hold=WaitReason(kind="daily_cap", reason=reason, until=midnight))


def needs_long_cache(check_seconds: float) -> bool:
    """Tell whether the checks outlast the five-minute cache, but not the dearer one-hour cache."""
    return CACHE_SECONDS < check_seconds < _LONG_CACHE_SECONDS


def reserved_budget(role: RoleName, budget: Nanos, lineup: Lineup, learns: bool) -> Nanos:
    """Return what a role may not spend, so that the last work can still be verified and distilled."""
    # The distiller may be on the top tier, and so may a second or a visual verifier.
    last = filter(None, [lineup.tiers["orchestrator"], lineup.tiers["grader"], lineup.second_verifier])
    dearest = max(lineup.models[name].cost(_A_LAST_STEP) for name in last)
    return _held_back(role, min(budget // 10, dearest), learns)


def reserved_tokens(role: RoleName, limit: int, learns: bool) -> int:
    """Return the same share of the free tokens."""
    return _held_back(role, limit // 10, learns)


def _held_back(role: RoleName, verifying: int, learns: bool) -> int:
    distilling = verifying if learns else 0
    return {"verifier": distilling, "describer": distilling, "distiller": 0, "confirmer": 0}.get(
        role, verifying + distilling
    )
