"""Numbers and states, in words."""

from collections.abc import Sequence

from loopwright.domain.status import Cost

_GOOD = ("verified", "already_satisfied", "completed", "passed", "kept", "applied", "promoted", "fixed")
_OPEN = ("paused", "waiting", "needs_human", "pending", "candidate", "inconclusive", "escalated")
_QUIET = ("within_noise", "worse", "skipped", "cancelled", "documented", "reverted", "")


def percent(share: float | None) -> str:
    """Only all is 100%, and only none is 0%."""
    if share is None:
        return "–"
    return f"{min(max(share, 0.01), 0.99) if 0 < share < 1 else share:.0%}"


def cache_hit_rate(costs: Sequence[Cost]) -> float | None:
    """The share of input tokens that were read from the cache."""
    prompt = sum(cost.usage.prompt for cost in costs)
    return sum(cost.usage.cache_read for cost in costs) / prompt if prompt else None


def words(state: str) -> str:
    plain = {"gaps": "not met", "needs_human": "needs a person", "max_iterations": "out of iterations"}
    return plain.get(state, state.replace("_", " "))


def tone(state: str) -> str:
    tones = {"good": (*_GOOD, "rolled_back", "patched"), "warn": _OPEN, "muted": _QUIET, "main": ("running",)}
    return next((name for name, states in tones.items() if state in states), "bad")
