"""Which of several makers or models does best for the money, which is to pass a case for the least."""

from collections import defaultdict
from collections.abc import Sequence

from loopwright.domain.common.statistics import mean, standard_error, t_quantile
from loopwright.domain.common.text import dollars
from loopwright.features.evals.logic.costs import cost_of
from loopwright.features.evals.logic.gain import paired_gain, pass_rates
from loopwright.features.evals.schema.results import CHANCE, FEWEST_CASES, Arm, BestValue, TrialResult

RIVAL_HEADINGS = (
    *("Maker", "Model", "Passed", "Failed", "Errors", "Unpaid"),
    *("Pass rate", "Cost", "Cost/case", "Cost/pass"),
)
_CANNOT_TELL = "These cases cannot tell which does best for the money"


def rival_row(arm: Arm) -> tuple[str, ...]:
    """Return an arm's cells under `RIVAL_HEADINGS`."""
    return (
        *map(str, (arm.maker, arm.model, arm.passed, arm.failed, arm.errors, arm.out_of_budget)),
        "-" if arm.pass_rate is None else f"{arm.pass_rate:.0%}",
        *(dollars(arm.cost_usd), dollars(arm.cost_per_case_usd)),
        "-" if arm.cost_per_pass_usd is None else dollars(arm.cost_per_pass_usd),
    )


def cost_per_pass(trials: Sequence[TrialResult], arm: str) -> float | None:
    passes = sum(pass_rates(trials, arm).values())
    return sum(_case_costs(trials, arm).values()) / passes if passes else None


def best_value(trials: Sequence[TrialResult], arms: Sequence[Arm]) -> BestValue:
    """Name the arm whose passes are shown to cost less than those of every other that was graded."""
    graded = [arm for arm in arms if arm.pass_rate is not None]
    passing = [arm for arm in graded if arm.pass_rate]
    if len(graded) < 2:
        return BestValue(arm=None, sentence=f"{_CANNOT_TELL}: fewer than two arms had a case graded.")
    if not passing:
        return BestValue(arm=None, sentence=f"{_CANNOT_TELL}: no arm passed any.")
    leader = min(passing, key=lambda arm: (arm.cost_per_pass_usd, -(arm.pass_rate or 0)))
    rates = {arm.name: pass_rates(trials, arm.name) for arm in graded}
    gains = {name: paired_gain(rates[leader.name], rates[name]) for name in rates if name != leader.name}
    if (fewest := min(gain.cases for gain in gains.values())) < FEWEST_CASES:
        why = f"it takes {FEWEST_CASES} that were graded on both sides, not {fewest}"
        return BestValue(arm=None, sentence=f"{_CANNOT_TELL}: {why}.")

    price = f"{dollars(leader.cost_per_pass_usd or 0)} a pass"
    stronger = " and ".join(name for name, gain in gains.items() if gain.finding == "gain")
    but = f" But more cases pass with {stronger}." if stronger else ""
    if close := " or ".join(name for name in gains if not _is_better_value(trials, leader.name, name)):
        why = f"{leader.name} leads, at {price}, but its lead over {close} may be luck"
        return BestValue(arm=None, sentence=f"{_CANNOT_TELL}: {why}.{but}")
    others = ", ".join(f"{_price(arm)} for {arm.name}" for arm in graded if arm is not leader)
    return BestValue(
        arm=leader.name, sentence=f"Best for the money: {leader.name}, at {price}, against {others}.{but}"
    )


def _price(arm: Arm) -> str:
    return "no pass" if arm.cost_per_pass_usd is None else dollars(arm.cost_per_pass_usd)


def _case_costs(trials: Sequence[TrialResult], arm: str) -> dict[str, float]:
    costs = defaultdict(list)
    for trial in trials:
        if trial.arm == arm and trial.outcome != "error":
            costs[trial.case].append(cost_of(trial))
    return {case: mean(each) for case, each in costs.items()}


def _is_better_value(trials: Sequence[TrialResult], arm: str, other: str) -> bool:
    """Test, over the cases that both have, whether `arm` gets more passes for a dollar.

    The ratios are multiplied out, so that an arm may be free. The error of that difference
    is the delta method's.
    """
    rates, other_rates = pass_rates(trials, arm), pass_rates(trials, other)
    costs, other_costs = _case_costs(trials, arm), _case_costs(trials, other)
    cases = [case for case in rates if case in other_rates]
    cost, other_cost = (mean([side[case] for case in cases]) for side in (costs, other_costs))
    # Money decides nothing if both are free, and an arm that passes nothing is no bargain at any price.
    if not ((cost or other_cost) and any(other_rates[case] for case in cases)):
        return paired_gain(other_rates, rates).finding == "gain"
    rows = [(rates[case], costs[case], other_rates[case], other_costs[case]) for case in cases]
    # As for a gain, one imagined win and one imagined loss stand for the cases that the suite has not met.
    rows += [(1, cost, 0, other_cost), (0, cost, 1, other_cost)]
    rate, other_rate = mean([row[0] for row in rows]), mean([row[2] for row in rows])
    effects = [
        p * other_cost + rate * other_c - other_p * cost - other_rate * c for p, c, other_p, other_c in rows
    ]
    lead = rate * other_cost - other_rate * cost
    return lead > t_quantile(1 - CHANCE, len(rows) - 1) * standard_error(effects)
