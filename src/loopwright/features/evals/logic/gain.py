"""The paired difference in pass rate between two arms."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from loopwright.domain.common.statistics import mean, standard_error, t_quantile
from loopwright.features.evals.schema.results import CHANCE, FEWEST_CASES, Gain, GainFinding, TrialResult


def pass_rates(trials: Iterable[TrialResult], arm: str, errors_fail: bool = False) -> dict[str, float]:
    """Return each case's pass rate. By default errors are left out, as they are no evidence either way."""
    scores = defaultdict(list)
    for trial in trials:
        if trial.arm == arm and (errors_fail or trial.outcome != "error"):
            scores[trial.case].append(float(trial.outcome == "passed"))
    return {case: mean(each) for case, each in scores.items()}


def paired_gain(before: Mapping[str, float], after: Mapping[str, float], chance: float = CHANCE) -> Gain:
    """Compare pass rates by case. Repeats of a case are not independent, so a case counts once."""
    changes = [after[case] - before[case] for case in before if case in after]
    difference = mean(changes) if changes else 0.0
    if len(changes) < FEWEST_CASES:
        return Gain(cases=len(changes), difference=difference, low=-1, high=1, finding="too_few_cases")
    # A plain t interval shrinks to nothing when the changes are all alike, as they often are.
    # One imagined win and one imagined loss stand for the cases that a small suite has not met.
    padded = [*changes, 1.0, -1.0]
    centre, reach = mean(padded), t_quantile(1 - chance, len(padded) - 1) * standard_error(padded)
    low, high = max(centre - reach, -1.0), min(centre + reach, 1.0)
    finding: GainFinding = "gain" if low > 0 else "loss" if high < 0 else "no_difference_shown"
    return Gain(cases=len(changes), difference=difference, low=low, high=high, finding=finding)
