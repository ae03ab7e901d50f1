"""Student's t, and the paired interval on pass rates."""

import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopwright.domain.common.statistics import mean, standard_error, t_cdf, t_quantile
from loopwright.features.evals.logic.gain import paired_gain

seeded = settings(derandomize=True, deadline=None, max_examples=60)


def simulate(dice, cases, repeats, lift):
    """Cases of uneven difficulty; `lift` is the share of failures that the second arm mends."""
    chances = {str(n): dice.random() for n in range(cases)}

    def arm(lift):
        return {
            case: sum(dice.random() < chance + lift * (1 - chance) for _ in range(repeats)) / repeats
            for case, chance in chances.items()
        }

    return paired_gain(arm(0), arm(lift))


def flips(wins=0, losses=0, ties=0):
    pairs = [(0, 1)] * wins + [(1, 0)] * losses + [(1, 1)] * ties
    return paired_gain(*({str(n): pair[side] for n, pair in enumerate(pairs)} for side in (0, 1)))


@pytest.mark.parametrize(
    ("chance", "freedom", "t"),
    [
        (0.975, 1, 12.7062),
        (0.975, 2, 4.3027),
        (0.975, 9, 2.2622),
        (0.975, 30, 2.0423),
        (0.975, 1000, 1.9623),
        (0.995, 1, 63.6567),
        (0.6, 10, 0.2602),
        (0.05, 5, -2.0150),
        (0.5, 3, 0),
    ],
)
def test_t_agrees_with_the_tables(chance, freedom, t):
    assert t_quantile(chance, freedom) == pytest.approx(t, abs=1e-4)
    assert t_cdf(t, freedom) == pytest.approx(chance, abs=1e-4)


@seeded
@given(st.floats(-1e6, 1e6))
def test_t_agrees_with_its_closed_forms(t):
    assert t_cdf(t, 1) == pytest.approx(0.5 + math.atan(t) / math.pi, abs=1e-7)
    assert t_cdf(t, 2) == pytest.approx(0.5 + t / (2 * math.sqrt(2 + t * t)), abs=1e-7)


def test_mean_and_standard_error():
    values = [1e9 + value for value in (2, 4, 4, 4, 5, 5, 7, 9)]
    assert mean(values) == 1e9 + 5
    assert standard_error(values) == pytest.approx(math.sqrt(32 / 7 / 8))


@pytest.mark.parametrize(
    ("function", "given"),
    [(mean, [[]]), (standard_error, [[1]]), (t_cdf, [1, 0]), (t_cdf, [math.nan, 3]), (t_quantile, [1, 3])],
)
def test_what_is_undefined_is_refused(function, given):
    with pytest.raises(ValueError):
        function(*given)


@pytest.mark.parametrize("repeats", [1, 3])
@pytest.mark.parametrize("cases", [6, 12, 30])
def test_identical_arms_seldom_show_a_gain(cases, repeats):
    dice = random.Random(1)
    findings = [simulate(dice, cases, repeats, 0).finding for _ in range(2000)]
    assert findings.count("gain") < 2000 * 0.025


def test_a_real_gain_is_found():
    dice = random.Random(1)
    assert sum(simulate(dice, 50, 3, 0.5).finding == "gain" for _ in range(200)) > 160


@pytest.mark.parametrize("cases", [6, 8, 15, 30])
def test_the_interval_holds_its_level_however_many_cases_tie(cases):
    """Exact: every possible result is weighed by its chance."""
    results = [(w, x, flips(w, x, cases - w - x)) for w in range(cases + 1) for x in range(cases + 1 - w)]

    def chances(win, loss):
        for w, x, gain in results:
            ways = math.comb(cases, w) * math.comb(cases - w, x)
            yield ways * win**w * loss**x * (1 - win - loss) ** (cases - w - x), gain

    for flip in (0.02, 0.1, 0.2, 0.3, 0.4, 0.5):
        assert sum(chance for chance, gain in chances(flip, flip) if gain.finding == "gain") <= 0.025
        assert sum(chance for chance, gain in chances(flip, 0) if gain.low <= flip <= gain.high) >= 0.94


@seeded
@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), max_size=12), st.integers(1, 50))
def test_the_interval_has_width_holds_the_estimate_and_mirrors(pairs, copies):
    before, after = ({str(n): pair[side] for n, pair in enumerate(pairs * copies)} for side in (0, 1))
    gain, mirrored = paired_gain(before, after), paired_gain(after, before)
    assert -1 <= gain.low <= gain.difference <= gain.high <= 1
    assert gain.high - gain.low > 0.001
    assert (mirrored.low, mirrored.high) == pytest.approx((-gain.high, -gain.low))


def test_only_cases_on_both_sides_count():
    gain = paired_gain({"a": 0, "b": 1}, {"a": 0.5, "c": 0})
    assert (gain.cases, gain.difference) == (1, 0.5)


def test_sentences():
    assert flips(8).sentence == "A gain: +100 percentage points over 8 cases (95% interval +34.8 to +100)."
    assert flips(0, 8).sentence.startswith("A loss: -100 percentage points")
    assert flips(ties=8).sentence.startswith("No difference shown: 0 percentage points")
    assert flips(5).sentence.startswith("Too few cases to tell: +100 percentage points over 5 cases")
    assert flips().sentence.startswith("Too few cases to tell: no case")
