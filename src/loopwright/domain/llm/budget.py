"""Whether a model call may go ahead, and with how many tokens."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from loopwright.domain.agent.schema import TurnResult
from loopwright.domain.common.text import dollars
from loopwright.domain.llm.models import ModelInfo, Nanos, Usage, to_dollars
from loopwright.domain.llm.routing import Lineup
from loopwright.domain.runs.control import WaitReason
from loopwright.domain.runs.options import RoleName

Shortfall = Literal["busy", "out_of_budget", "daily_cap"]

BYTES_A_TOKEN = 3  # Prose takes about four, so estimates err high.
_TOKENS_A_SEARCH = 15_000
_UNSEEN_OUTPUT = 1000  # Thinking is billed but not streamed.
_A_LAST_STEP = Usage(cache_write=100_000, output=32_000)


@dataclass(frozen=True)
class Payer:
    effect: str
    root: str
    run: str
    day: str
    role: str
    model: str


@dataclass(frozen=True)
class Account:
    limit: Nanos
    spent: Nanos
    reserved: Nanos


@dataclass(frozen=True)
class Quote:
    """A call that an agent would like to make."""

    model: ModelInfo
    known_tokens: int
    new_bytes: int
    usual: int
    least: int
    searches: int = 0

    @property
    def new_tokens(self) -> int:
        return self.new_bytes // BYTES_A_TOKEN + 1

    def worst_cost(self, max_tokens: int) -> Nanos:
        """The cache may have expired, so the whole prompt is priced as written anew."""
        prompt = self.known_tokens + self.new_tokens + self.searches * _TOKENS_A_SEARCH
        return self.model.cost(Usage(cache_write=prompt, output=max_tokens, searches=self.searches))

    def lost_usage(self, max_tokens: int, seen: Usage | None = None) -> Usage:
        """Estimate what a call was billed when its stream never ended."""
        usage = seen or Usage(cache_read=self.known_tokens, cache_write=self.new_tokens)
        return usage.model_copy(update={"output": min(max_tokens, usage.output + _UNSEEN_OUTPUT)})

    def tokens_within(self, account: Account) -> int:
        room = account.limit - account.spent - account.reserved
        floor, ceiling = self.worst_cost(0), self.worst_cost(self.usual)
        if room >= ceiling:
            return self.usual
        return 0 if room < floor else (room - floor) * self.usual // (ceiling - floor + 1)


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
    reason = f"The daily cap of {cap} is reached. The run goes on at midnight, or on `extend --daily-budget`."
    return TurnResult(kind="held", hold=WaitReason(kind="daily_cap", reason=reason, until=midnight))


def reserved_budget(role: RoleName, budget: Nanos, lineup: Lineup, learns: bool) -> Nanos:
    """Return what a role may not spend, so that the last work can still be verified and distilled."""
    # The distiller is on the top tier, and so may a second or a visual verifier be.
    verifying = min(budget // 10, lineup.models[lineup.tiers["orchestrator"]].cost(_A_LAST_STEP))
    distilling = verifying if learns else 0
    return {"verifier": distilling, "distiller": 0, "confirmer": 0}.get(role, verifying + distilling)
