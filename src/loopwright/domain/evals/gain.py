"""How much better one arm did than another on the same cases, and how sure that is."""

from collections.abc import Mapping
from typing import Literal

from loopwright.domain.base import Model
from loopwright.domain.statistics import mean, standard_error, t_quantile
from loopwright.domain.text import plural

Finding = Literal["gain", "loss", "no_difference_shown", "too_few_cases"]

FEWEST_CASES = 6
"""Five coin tosses all come up heads more than 2.5% of the time, so five cases can show nothing."""


class Gain(Model):
    """A difference in pass rate, from -1 to 1, with its 95% interval."""

    cases: int
    difference: float
    low: float
    high: float
    finding: Finding

    @property
    def sentence(self) -> str:
        if not self.cases:
            return "Too few cases to tell: no case has a result on both sides."
        measured = f"{_points(self.difference)} percentage points over {plural(self.cases, 'case')}"
        if self.finding == "too_few_cases":
            return f"Too few cases to tell: {measured}, and it takes at least {FEWEST_CASES}."
        opening = {"gain": "A gain", "loss": "A loss"}.get(self.finding, "No difference shown")
        return f"{opening}: {measured} (95% interval {_points(self.low)} to {_points(self.high)})."


def paired_gain(before: Mapping[str, float], after: Mapping[str, float]) -> Gain:
    """From each case's pass rate. Repeats of a case are not independent, so a case counts once."""
    changes = [after[case] - before[case] for case in before if case in after]
    difference = mean(changes) if changes else 0.0
    if len(changes) < FEWEST_CASES:
        return Gain(cases=len(changes), difference=difference, low=-1, high=1, finding="too_few_cases")
    # A plain t interval shrinks to nothing when the changes are all alike, as they often are.
    # One imagined win and one imagined loss stand for the cases that a small suite has not met.
    padded = [*changes, 1.0, -1.0]
    centre, reach = mean(padded), t_quantile(0.975, len(padded) - 1) * standard_error(padded)
    low, high = max(centre - reach, -1.0), min(centre + reach, 1.0)
    finding: Finding = "gain" if low > 0 else "loss" if high < 0 else "no_difference_shown"
    return Gain(cases=len(changes), difference=difference, low=low, high=high, finding=finding)


def _points(rate: float) -> str:
    points = round(rate * 100, 1)
    return f"{points:+g}" if points else "0"
