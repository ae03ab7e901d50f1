"""The experiment log as CSV, as a chart and in a terminal."""

import csv

import pytest

from loopwright.features.experiments.logic.exports import as_csv, chart_of
from loopwright.features.experiments.logic.terminal import experiment_lines
from loopwright.features.experiments.schema.log import Experiment, Metric
from loopwright.features.experiments.schema.noise import Spread

METRIC = Metric(
    command="bench", direction="minimize", baseline=Spread.of([99, 100, 101]), target=50, best_experiment=3
)


def experiment(number, result="kept", value=None, kind="scalar", **more):
    return Experiment(number=number, kind=kind, builds_on=0, result=result, value=value, **more)


LOG = [
    experiment(1, "worse", 120, relative_gain=-0.2, hypothesis="Go up"),
    experiment(2, "failed", reason="It crashed."),
    experiment(3, "kept", 60, "structural", relative_gain=0.4),
    experiment(4, "running"),
]


def shown(metric, log, width=80):
    return [line for line, _ in experiment_lines(metric, log, width)]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+1", "@SUM(1)", "\t =1", "a;=1", 'a;"=1', "＝1"])
def test_a_models_words_are_never_a_formula(text):
    (row,) = csv.DictReader(as_csv([experiment(1, value=-2.5, hypothesis=text, reason=text)]).splitlines())
    assert row["hypothesis"] == row["reason"] and row["reason"].split(";")[-1].startswith("'")
    assert row["value"] == "-2.5"


def test_the_chart_has_the_best_so_far_each_result_and_the_baselines_spread():
    chart = chart_of("Goal", METRIC, LOG)
    drawn = {each.name: [(p.x, p.y, p.shape) for p in each.points] for each in chart.series if each.points}
    assert [y for _, y, _ in drawn.pop("best so far")] == [100, 100, 100, 60, 60]
    assert drawn == {"worse": [(1, 120, "circle")], "failed": [(2, None, None)], "kept": [(3, 60, "square")]}
    assert [(round(each.low), round(each.high)) for each in chart.levels] == [(99, 101), (50, 50)]


def test_the_terminal_shows_the_table_and_a_chart():
    lines = shown(METRIC, LOG)
    assert "Baseline   100 ± 1 (3 measurements, 99 to 101)" in lines
    assert "Best       60 (experiment 3), not confirmed" in lines
    assert "1  scalar      base    120  +20.0%  worse    Go up" in lines and "│ It crashed." in "".join(lines)
    assert {"120 ┤    ○", "    │────────────", " 60 ┤            ●────", "    └────────×────────"} <= set(
        lines
    )


@pytest.mark.parametrize("width", [60, 80, 200])
def test_a_long_log_fits_the_terminal(width):
    log = [experiment(n, "worse", 100 + n % 7, hypothesis="word " * 30) for n in range(1, 501)]
    assert max(map(len, shown(METRIC, log, width))) <= width
