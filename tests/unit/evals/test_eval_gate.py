"""The gate's rules, the comparison of costs, and a quick version of the gate's simulation."""

import random
from pathlib import Path
from runpy import run_path
from types import SimpleNamespace

import pytest

from loopwright.domain.llm.models import ModelInfo, Usage
from loopwright.features.evals.logic.costs import cost_alone, paired_change
from loopwright.features.evals.logic.gate import gate_decision
from loopwright.features.evals.schema.results import TrialResult

simulated = SimpleNamespace(**run_path(str(Path(__file__).parents[3] / "benchmarks/gate.py")))
WIN, LOSS, TIE, BOTH_FAIL = ("failed", "passed"), ("passed", "failed"), ("passed",) * 2, ("failed",) * 2
BREAKS, WAS_AN_ERROR = ("passed", "error"), ("error", "passed")


def cases(count, move=TIE, cost=1.0):
    return [(move, cost)] * count


def trials(moves):
    """Cases differ in their usual cost, and the edit's arm costs about `cost` times that."""
    dice, made = random.Random(1), []
    for case, (outcomes, cost) in enumerate(moves):
        usual = dice.uniform(0.1, 1)
        for arm, outcome, share in zip(("before", "after"), outcomes, (1, cost), strict=True):
            spent = usual * share * dice.uniform(0.97, 1.03)
            made.append(TrialResult(case=str(case), arm=arm, outcome=outcome, cost_usd=spent))
    return made


@pytest.mark.parametrize(
    ("moves", "decision", "why"),
    [
        (cases(8, WIN), "promoted", "meets the margin of 5 points"),
        (cases(8, LOSS), "dropped", "does harm"),
        (cases(6, LOSS), "dropped", "does harm"),
        (cases(7, WIN), "inconclusive", "needs 8 held-out cases"),
        ([], "inconclusive", "needs 8 held-out cases"),
        (cases(8), "inconclusive", "more cases"),
        (cases(3, WIN) + cases(5), "inconclusive", "more cases"),
        (cases(1, LOSS) + cases(7), "inconclusive", "more cases"),
        (cases(3, LOSS) + cases(5), "dropped", "probably does harm"),
        (cases(100), "dropped", "falls short"),
        (cases(9, WIN) + cases(191), "inconclusive", "more cases"),
        (cases(10, WIN) + cases(190), "promoted", "meets"),
        (cases(10, WIN) + cases(1, BREAKS), "promoted", "meets"),
        (cases(10, WIN) + cases(8, BREAKS), "inconclusive", "error in 8 trials"),
        # No worse, and cheaper.
        (cases(8, cost=0.7), "promoted", "no case did worse, though so few cases could hide a loss"),
        (cases(4, cost=0.5) + cases(4, BOTH_FAIL, 0.5), "promoted", "cheaper"),
        (cases(100, cost=0.7), "promoted", "cheaper"),
        (
            cases(46, cost=0.7) + cases(2, WIN, 0.7) + cases(2, LOSS, 0.7),
            "promoted",
            "15 points is ruled out",
        ),
        (cases(7, cost=0.5), "inconclusive", "needs 8"),
        (cases(30, cost=0.97), "inconclusive", "more cases"),
        (cases(7, cost=0.5) + cases(1, LOSS, 0.5), "inconclusive", "may be worse"),
        (cases(6, cost=0.5) + cases(1, LOSS, 0.5) + cases(1, WIN, 0.5), "inconclusive", "may be worse"),
        (cases(99, cost=0.5) + cases(1, LOSS, 0.5), "inconclusive", "may be worse"),
        (cases(8, LOSS, 0.1), "dropped", "does harm"),
        (cases(8, BOTH_FAIL, 0.1), "inconclusive", "giving up"),
        (cases(4) + cases(16, BOTH_FAIL, 0.1), "inconclusive", "giving up"),
        (cases(8, cost=0.5) + cases(1, BREAKS, 0.01), "inconclusive", "error in 1 trial"),
        (cases(19, cost=0.7) + cases(1, cost=30), "inconclusive", "more cases"),
        (cases(99, cost=0.7) + cases(1, cost=15), "inconclusive", "more cases"),
        (cases(99, cost=0.8) + cases(1, cost=40), "dropped", "no cheaper"),
    ],
)
def test_the_gate(moves, decision, why):
    ruling = gate_decision(trials(moves), "before", "after")
    assert ruling.decision == decision and why in ruling.why


def test_a_low_least_number_does_not_get_round_too_few_cases():
    assert "needs 6" in gate_decision(trials(cases(3, WIN, 0.1)), "before", "after", 0, 1).why


def test_each_attempt_needs_stronger_evidence():
    def decisions(moves):
        return [gate_decision(trials(moves), "before", "after", attempt=n).decision for n in (1, 3)]

    assert decisions(cases(6, WIN) + cases(4)) == ["promoted", "inconclusive"]
    assert decisions(cases(10, WIN)) == decisions(cases(10, cost=0.5)) == ["promoted", "promoted"]


def test_an_error_never_makes_its_arm_look_cheap():
    def change(moves):
        return paired_change(trials(moves), "before", "after")

    cut_short = change(cases(8) + cases(4, BREAKS, 0.01))
    assert cut_short.cases == 8 and abs(cut_short.relative) < 0.03
    assert abs(change(cases(8) + cases(4, WAS_AN_ERROR, 100)).relative) < 0.03
    assert change(cases(8, cost=0.9) + cases(4, BREAKS, 10)).relative > 1
    repeats = trials(cases(8)) + [t for t in trials(cases(8, BREAKS, 0.01)) if t.arm == "after"]
    assert abs(paired_change(repeats, "before", "after").relative) < 0.03


def test_costs_of_nothing_and_few_cases_give_no_interval():
    free = [trial.model_copy(update={"cost_usd": 0}) for trial in trials(cases(8))]
    assert paired_change(free, "before", "after").cases == 0
    assert "too few cases" in paired_change(trials(cases(5, cost=0.5)), "before", "after").words


def test_a_conversation_costs_the_same_whoever_filled_the_cache():
    model, later = ModelInfo(input=2, output=10, cache_read=0.1), Usage(cache_read=5000, input=100, output=10)
    first = [Usage(cache_write=5000, output=10), later]
    second = [Usage(cache_read=4900, cache_write=100, output=10), later]
    assert cost_alone(first, model) == cost_alone(second, model) == (5100 * 2.5 + 500 + 200) * 1000


@pytest.mark.parametrize("suite", simulated.SUITES.values(), ids=simulated.SUITES)
def test_a_neutral_edit_is_seldom_promoted_however_often_it_is_tried(suite):
    shares = simulated.Simulation(200).shares(suite, simulated.Edit(), (8, 9, 12))
    assert shares["promoted"] < simulated.MOST_FALSE


def test_a_cheaper_edit_is_often_promoted_on_a_small_suite_and_one_that_gives_up_is_not():
    def promoted(name):
        edit = simulated.CHEAPER_EDITS[name]
        return simulated.Simulation(100).shares(simulated.SUITES["95% pass"], edit, [12])["promoted"]

    assert promoted("40% cheaper") > 0.4 and promoted("Gives up, −20") < 0.03
