"""Whether an edit is kept, from what it did on held-out cases."""

from typing import Literal

from loopwright.domain.evals.gain import FEWEST_CASES, Gain

Decision = Literal["promoted", "dropped", "inconclusive"]

MARGIN = 0.05
"""The least gain in pass rate that is worth an edit."""
LEAST_CASES = 8

_ROUNDING = 1e-9


def decide(gain: Gain, margin: float = MARGIN, least_cases: int = LEAST_CASES) -> Decision:
    return _judge(gain, margin, least_cases)[0]


def reason(gain: Gain, margin: float = MARGIN, least_cases: int = LEAST_CASES) -> str:
    """The measurement, then why it led to the decision."""
    return f"{gain.sentence} {_judge(gain, margin, least_cases)[1]}"


def _judge(gain: Gain, margin: float, least_cases: int) -> tuple[Decision, str]:
    the_margin = f"the margin of {margin * 100:g} points"
    if gain.finding == "loss":
        return "dropped", "The edit does harm."
    if gain.cases < least_cases or gain.finding == "too_few_cases":
        needed = max(least_cases, FEWEST_CASES)
        return "inconclusive", f"The gate needs {needed} held-out cases; add more to the suite."
    if gain.finding == "gain" and gain.difference >= margin - _ROUNDING:
        return "promoted", f"That meets {the_margin}."
    if gain.high < margin:
        return "dropped", f"Even at best, the edit falls short of {the_margin}."
    # Dropping a good edit costs less than keeping a bad one, so it takes less proof.
    if gain.high < -gain.low / 3:
        return "dropped", "Over three quarters of the interval is below zero, so the edit probably does harm."
    return "inconclusive", f"The edit may or may not meet {the_margin}; try it on more cases."
