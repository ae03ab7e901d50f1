"""What an arm cost, in a way that neither the prompt cache nor an error can flatter.

If a few trials cost many times the rest, the interval on the totals is somewhat too narrow. The gate
therefore asks `passes_for_less` as well.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable

from loopwright.domain.common.statistics import mean, standard_error, t_quantile
from loopwright.domain.llm.models import ModelInfo, Nanos, Usage
from loopwright.features.evals.schema.results import CHANCE, FEWEST_CASES, Change, TrialResult

Measure = Callable[[TrialResult], float]

_FEWEST_PASSED = 3
_WIDEST = math.log(1000)


def cost_alone(calls: Iterable[Usage], model: ModelInfo) -> Nanos:
    """Price a conversation as if it had the cache to itself, and no entry expired.

    The real bill depends on which trial came first, since that one writes the prefix that the others read.
    """
    total, cached = 0, 0
    for call in calls:
        read = cached if cached <= call.prompt else 0
        kept = {"output": call.output, "searches": call.searches}
        total += model.cost(Usage(cache_read=read, cache_write=call.prompt - read, **kept))
        cached = call.prompt
    return total


def cost_of(trial: TrialResult) -> float:
    return trial.cost_usd if trial.comparable_cost_usd is None else trial.comparable_cost_usd


def turns_of(trial: TrialResult) -> float:
    return trial.turns


def paired_change(
    trials: Iterable[TrialResult], before: str, after: str, measure: Measure = cost_of, chance: float = CHANCE
) -> Change:
    """Compare two arms' totals over the cases that both have. `chance` is that of each tail."""
    pairs = _pairs(trials, before, after, measure)
    if not pairs:
        return Change(cases=0, before=0, after=0, relative=0, finding="too_few_cases")
    was, now = (math.fsum(side) for side in zip(*pairs, strict=True))
    count = len(pairs)
    change = Change(
        cases=count, before=was / count, after=now / count, relative=now / was - 1, finding="too_few_cases"
    )
    if count >= FEWEST_CASES:
        # The jackknife leaves out each case in turn, so a saving that rests on one dear case shows as doubt.
        without = [math.log((now - new) / (was - old)) for old, new in pairs]
        reach = min(t_quantile(1 - chance, count - 1) * (count - 1) * standard_error(without), _WIDEST)
        change.low = low = now / was * math.exp(-reach) - 1
        change.high = high = now / was * math.exp(reach) - 1
        is_lower, is_higher = round(high, 6) < 0, round(low, 6) > 0
        change.finding = "lower" if is_lower else "higher" if is_higher else "no_difference_shown"
    return change


def passes_for_less(trials: Iterable[TrialResult], before: str, after: str, chance: float = CHANCE) -> bool:
    """Tell whether the cases that both arms passed were cheaper under `after`. Giving up saves nothing here.

    If the arms are alike, the logarithm of a case's ratio is symmetric about zero however wild the costs
    are. So this test keeps its level where the interval on the totals does not.
    """
    passed = (trial for trial in trials if trial.outcome == "passed")
    ratios = [math.log(new / old) for old, new in _pairs(passed, before, after, cost_of)]
    if len(ratios) < _FEWEST_PASSED:
        return False
    return round(mean(ratios) + t_quantile(1 - chance, len(ratios) - 1) * standard_error(ratios), 6) < 0


def _pairs(
    trials: Iterable[TrialResult], before: str, after: str, measure: Measure
) -> list[tuple[float, float]]:
    """An error makes a trial cheap by cutting it short, so it counts only if it was dearer than usual."""
    graded: dict[tuple[str, str], list[float]] = defaultdict(list)
    errors: dict[tuple[str, str], list[float]] = defaultdict(list)
    for trial in trials:
        if trial.arm in (before, after):
            (errors if trial.outcome == "error" else graded)[trial.case, trial.arm].append(measure(trial))

    def amount(case: str, arm: str, other: str) -> float:
        own = graded.get((case, arm), [])
        usual = mean(own or graded[case, other])
        counted = [*own, *(each for each in errors[case, arm] if each > usual)]
        return mean(counted) if counted else 0

    cases = dict.fromkeys(case for case, _ in graded)
    pairs = ((amount(case, before, after), amount(case, after, before)) for case in cases)
    return [pair for pair in pairs if all(pair)]
