"""Reading a metric, protecting it, and telling a gain from noise. No model is involved."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopwright.domain.runs.status import Ending
from loopwright.domain.verify.guard.files import protected
from loopwright.domain.workspace.environment import CommandResult
from loopwright.features.experiments.kind import metric_files, patterns_for
from loopwright.features.experiments.logic.readings import has_unusual_shape, read_metric, usual_shape
from loopwright.features.experiments.schema.noise import baseline_is_known
from loopwright.features.experiments.schema.search import Search, SearchSettings

RUNS = 2000


def read(output, field=None, pattern=None, **how):
    return read_metric(CommandResult(output=output, **{"exit_code": 0, "seconds": 0} | how), field, pattern)


def simulate(measure, gain_at=None, experiments=20):
    """The workflow's order of decisions. `measure` is told whether the commit holds the true gain."""
    search, values, improved = Search(terms=SearchSettings(sign=1), base=""), [], {0: False}

    def fought(duel, old, new):
        while side := duel.next_side():
            duel.add(side, measure(old if side == "old" else new))
        return duel

    while not baseline_is_known(values, search.terms.measurements):
        values.append(measure(False))
    search.take_baseline(values)
    for number in range(1, experiments + 1):
        step, improved[number] = search.begin("scalar"), improved[search.best] or number == gain_at
        step.result = search.weigh(step, fought(search.challenge(), improved[search.best], improved[number]))
        search.best = number if step.result == "kept" else search.best
    if search.best:
        search.confirm(fought(search.final(), False, improved[search.best]))
    return search.shortfall(Ending(status="stalled", reason="")) is None


def test_pure_noise_is_seldom_claimed_and_three_deviations_are_found():
    rng = random.Random(9)
    false = sum(simulate(lambda _: rng.gauss(0, 1)) for _ in range(RUNS))
    found = sum(simulate(lambda true: rng.gauss(3 * true, 1), rng.randint(1, 20)) for _ in range(RUNS))
    print(f"claimed on noise: {false / RUNS:.1%}; a gain of three deviations found: {found / RUNS:.1%}")
    assert false / RUNS < 0.05 and found / RUNS >= 0.9


@pytest.mark.parametrize("noise", ["coarse", "skewed", "drifting", "unlucky baseline"])
def test_awkward_noise_is_no_gain_either(noise):
    rng = random.Random(noise)

    def metric():
        clock = iter(range(10**6))
        return {
            "coarse": lambda _: float(rng.random() < 0.5),
            "skewed": lambda _: -rng.expovariate(1),
            "drifting": lambda _: rng.gauss(next(clock) / 2, 1),
            "unlucky baseline": lambda _: rng.gauss(-5 * (next(clock) < 5), 1),
        }[noise]

    assert sum(simulate(metric()) for _ in range(300)) / 300 < 0.05


def test_a_deterministic_metric_is_measured_no_more_than_needed():
    asked = []
    assert simulate(lambda true: asked.append(true) or float(true), gain_at=7)
    assert len(asked) == 3 + 20 + 1 + 2


@pytest.mark.parametrize(
    ("output", "how", "value"),
    [
        ("step 1\nsize: 1,234.5 bytes\n", {}, 1234.5),
        ("loss=-2.5e-3", {}, -0.0025),
        ("12ms at p95, with v1.2.3", {}, 12),
        ("\x1b[32m7\x1b[0m\r\n", {}, 7),
        ("runs 3-5.", {}, 5),
        ('note 1\n{\n "a": [{"b": 2}],\n "c": 9\n}\ndone 3', {"field": "a.0.b"}, 2),
        ('{"x": 1}\n{"x": 4}\n{"y": 0}', {"field": "x"}, 4),
        ("time 3 s\ntime 4 s\nexit 0", {"pattern": r"time (\S+)"}, 4),
        ("real\t1m2.500s\nsys\t0m0.004s", {"pattern": r"real\s+(\S+)"}, 62.5),
        ("0.1user 1:02.50elapsed 9%CPU", {"pattern": r"(\S+)elapsed"}, 62.5),
        ("took 0m1.250s", {}, 1.25),
        ("size 5\nb.py:12: UserWarning: in 3.14\n  f(3)\nWARNING: gone in 2027", {}, 5),
        ("warnings: 3", {}, 3),
        ("step 1 loss nan", {}, None),
        ("1e999", {}, None),
        ('{"x": NaN}', {"field": "x"}, None),
        ('{"x": true}', {"field": "x"}, None),
        ("none at all", {}, None),
        ("5", {"exit_code": 1}, None),
        ("5", {"timed_out": True}, None),
    ],
)
def test_the_number_is_read_or_the_measurement_fails(output, how, value):
    reading = read(output, **how)
    assert (reading.value, bool(reading.fault)) == (value, value is None)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text(max_size=40), st.floats(-1e50, 1e50))
def test_any_number_that_python_prints_last_is_read(before, number):
    assert read(f"{before}\nresult: {number!r}\n").value == number


def test_a_typeset_minus_is_not_lost():
    assert read("reward: −0.5").value == -0.5


def test_a_number_in_another_form_is_foreign():
    once, often = usual_shape([read("size 9 bytes")]), usual_shape([read("loss 2\nloss 1")])
    assert not has_unusual_shape(read("3 files\nsize 1 byte"), once) and not has_unusual_shape(
        read("loss 3\n" * 9), often
    )
    assert has_unusual_shape(read("size 9 bytes\n0"), once) and has_unusual_shape(
        read("size 9 bytes\nsize 1 bytes"), once
    )


@pytest.mark.parametrize("pattern", [None, r"mean: (\S+)", r"mean: (.*)"])
def test_a_change_of_unit_is_no_gain(pattern):
    def after(first, then):
        usual, reading = usual_shape([read(first, pattern=pattern)]), read(then, pattern=pattern)
        return None if has_unusual_shape(reading, usual) else reading.in_unit_of(usual)

    assert after("mean: 900.0 ms", "mean: 1.100 s") == 1100
    assert after("mean: 1.2 usec", "mean: 900 nsec") == 0.9
    assert after("mean: 900 kB", "mean: 1.1 MB") is None


@pytest.mark.parametrize(
    ("command", "own"),
    [
        ("python bench.py", ["bench.py", "corpus.txt", "data/"]),
        ("N=3 ./tools/time.sh app.js", ["app.js", "tools/time.sh"]),
        ("uv run python -m tools.score", ["tools/score.py"]),
        ("IN=corpus.txt; APP=app.js; cat $IN | node $APP", ["corpus.txt"]),
        ("make size", ["Makefile"]),
        ("gzip -c app.js | wc -c", []),
    ],
)
def test_the_metrics_own_files_are_found(command, own):
    script = "import codec; open('corpus.txt'); open('params.json'); Path('data')"
    files = ["bench.py", "codec.py", "corpus.txt", "params.json", "data/a", "app.js", "Makefile"]
    tracked = [*files, "tools/time.sh", "tools/score.py"]
    assert metric_files(command, tracked, lambda path: script if path == "bench.py" else "") == own


def test_a_line_is_dropped_after_its_steps():
    search = Search(terms=SearchSettings(sign=1, patience=2), base="")
    for earlier in (None, 1, 2, 3):
        search.begin("structural", earlier).result = "worse"
    assert [step.builds_on for step in search.steps] == [0, 1, 2, 0] and search.open_lines == {4: 2}


def test_an_editable_file_is_freed_from_the_metrics_folder_and_from_nothing_else():
    patterns = patterns_for(["bench/"], but=["bench/kernel.py", "CLAUDE.md"])
    changed = ["bench/kernel.py", "bench/cases.csv", "bench/new.csv", "CLAUDE.md"]
    assert protected(["CLAUDE.md", *patterns], changed) == changed[1:]
