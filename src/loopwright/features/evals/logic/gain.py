"""Whether an edit is kept, from what it did on held-out cases."""

from collections.abc import Mapping

from loopwright.domain.common.statistics import mean, standard_error, t_quantile
from loopwright.features.evals.schema import results as schema
from loopwright.features.evals.schema.results import FEWEST_CASES, LEAST_CASES, MARGIN, Gain, GateDecision

_ROUNDING = 1e-9


def paired_gain(before: Mapping[str, float], after: Mapping[str, float]) -> Gain:
    """Compare pass rates by case. Repeats of a case are not independent, so a case counts once."""
    changes = [after[case] - before[case] for case in before if case in after]
    difference = mean(changes) if changes else 0.0
    if len(changes) < FEWEST_CASES:
        return Gain(cases=len(changes), difference=difference, low=-1, high=1, finding="too_few_cases")
    # A plain t interval shrinks to nothing when the changes are all alike, as they often are.
    # One imagined win and one imagined loss stand for the cases that a small suite has not met.
    padded = [*changes, 1.0, -1.0]
    centre, reach = mean(padded), t_quantile(0.975, len(padded) - 1) * standard_error(padded)
    low, high = max(centre - reach, -1.0), min(centre + reach, 1.0)
    finding: schema.GainFinding = "gain" if low > 0 else "loss" if high < 0 else "no_difference_shown"
    return Gain(cases=len(changes), difference=difference, low=low, high=high, finding=finding)


def decide(gain: Gain, margin: float = MARGIN, least_cases: int = LEAST_CASES) -> GateDecision:
    return _judge(gain, margin, least_cases)[0]


def reason(gain: Gain, margin: float = MARGIN, least_cases: int = LEAST_CASES) -> str:
    return f"{gain.sentence} {_judge(gain, margin, least_cases)[1]}"


def _judge(gain: Gain, margin: float, least_cases: int) -> tuple[GateDecision, str]:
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
