"""Which arm is called best for the money, and when none is."""

import random

import pytest

from loopwright.features.evals.logic.results import summarise_arm
from loopwright.features.evals.logic.value import best_value
from loopwright.features.evals.schema.results import TrialResult

GRADES = {"p": "passed", "f": "failed", "e": "error"}


def trials_of(arm, grades, costs):
    return [
        TrialResult(case=str(case), arm=arm, outcome=GRADES[grade], cost_usd=cost)
        for case, (grade, cost) in enumerate(zip(grades, costs, strict=False))
    ]


def judged(trials):
    ids, arms = list({trial.case for trial in trials}), dict.fromkeys(trial.arm for trial in trials)
    return best_value(trials, [summarise_arm(ids, trials, arm) for arm in arms])


@pytest.mark.parametrize(
    ("arms", "best", "words"),
    [
        ([("p" * 6, 1), ("p" * 6, 3)], "a", "a, at $1.00 a pass, against $3.00 for b."),
        ([("p" * 6, 1), ("p" * 6, 1.1)], None, "may be luck"),
        ([("p" * 5, 1), ("p" * 5, 9)], None, "takes 6"),
        ([("f" * 8, 0.1), ("p" * 8, 0.2)], "b", "no pass for a"),
        ([("f" * 6, 0), ("p" * 6, 1)], "b", "no pass for a"),
        ([("pf" * 15, 0.1), ("p" * 30, 2)], "a", "But more cases pass with b."),
        ([("p" * 8, 0), ("p" * 8, 1)], "a", "$0.00 a pass"),
        ([("pf" * 15, 0), ("p" * 30, 0)], "b", "Best"),
        ([("p" * 6, 1), ("p" * 6, 9), ("p" * 6, 1.1)], None, "lead over c may"),
        ([("p" * 6 + "e" * 6, 1), ("p" * 12, 3), ("e" * 12, 0)], "a", "$1.00 a pass"),
        ([("p" * 6, 1), ("e" * 6, 0)], None, "fewer than two"),
        ([("f" * 6, 1), ("f" * 6, 2)], None, "no arm passed"),
    ],
)
def test_the_finding(arms, best, words):
    named = zip("abc", arms, strict=False)
    found = judged([each for name, (grades, cost) in named for each in trials_of(name, grades, [cost] * 30)])
    assert found.arm == best and words in found.sentence


def test_arms_that_are_alike_seldom_have_a_winner():
    chance = random.Random(1)

    def arm(name):
        costs = [chance.lognormvariate(0, 0.8) for _ in range(12)]
        return trials_of(name, chance.choices("ppf", k=12), costs)

    assert sum(bool(judged([*arm("a"), *arm("b")]).arm) for _ in range(300)) <= 15
