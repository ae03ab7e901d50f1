"""What is refused for want of money, and what an improver is paid to study."""

import re
from dataclasses import replace

import pytest

from loopwright import LoopwrightError
from loopwright.features.evals.logic.estimates import Estimate
from loopwright.features.evals.logic.study import worth_studying
from loopwright.features.evals.schema.results import TrialResult


@pytest.mark.parametrize(
    ("budget", "price", "is_guess", "is_refused"),
    [
        (0.01, 0.32, True, True),
        (0.01, 0.0001, False, True),
        (2, 0.32, True, False),
        (2, 0.32, False, True),
        (10, 50, True, False),
        (10, 50, False, True),
        (10, 1, False, False),
    ],
)
def test_a_hopeless_budget_is_refused_and_the_one_named_is_not(budget, price, is_guess, is_refused):
    estimate = Estimate(8, 2, price, "a price", budget, is_guess=is_guess, call_usd=0.06)
    if is_refused:
        with pytest.raises(LoopwrightError, match="nothing was spent") as refusal:
            estimate.require_budget(2, 0.8)
        estimate = replace(estimate, budget=float(re.search(r"--budget (\S+)", str(refusal.value))[1]))
        assert 0.8 * estimate.budget >= estimate.total_usd
    estimate.require_budget(2, 0.8)


def test_failures_are_studied_and_else_the_dearest_passes():
    def studied(*trials):
        found = (TrialResult(case=c, arm="memory", outcome=o, cost_usd=cost) for c, o, cost in trials)
        return [(trial.case, trial.cost_usd) for trial in worth_studying(found)]

    passes = [("a", "passed", 1), ("b", "passed", 2), ("a", "passed", 3), ("c", "error", 9)]
    assert studied(*passes) == [("a", 3), ("b", 2)]
    assert studied(*passes, ("d", "failed", 0)) == [("d", 0)]
    assert studied(("c", "error", 9)) == []
