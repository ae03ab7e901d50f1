"""The experiment log as a spreadsheet, as a chart and as lessons for memory."""

import csv
import io

from loopwright.domain.common.charts import Chart, Level, Point, Series, Shape, Tone
from loopwright.domain.common.text import one_line, printable, short_command
from loopwright.features.experiments.schema import log
from loopwright.features.experiments.schema.log import Experiment, ExperimentKind, ExperimentResult, Metric
from loopwright.features.experiments.schema.noise import figure
from loopwright.features.memory.schema.distill import LONGEST_ENTRY

_COLUMNS = (
    *("number", "kind", "builds_on", "result", "value", "relative_gain", "best_value"),
    *("hypothesis", "reason", "measurements", "commit", "run"),
)
_SHAPES: dict[ExperimentKind, Shape] = {"scalar": "circle", "structural": "square", "combined": "diamond"}
_MEASURED: dict[ExperimentResult, Tone] = {"worse": "warn", "within_noise": "muted", "kept": "good"}
_UNMEASURED: dict[ExperimentResult, Tone] = {"failed": "bad", "disqualified": "odd"}

_MOST_ENTRIES = 4
_WHY = {"worse": "made it worse", "within_noise": "made no difference", "disqualified": "was not allowed"}


def as_csv(experiments: list[Experiment]) -> str:
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(_COLUMNS)
    for each in experiments:
        row = dict(each) | {"measurements": str(each.measurements) if each.measurements else ""}
        writer.writerow(_escape(row[name]) if isinstance(row[name], str) else row[name] for name in _COLUMNS)
    return text.getvalue()


def _escape(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, and some split cells at a semicolon."""
    parts = " ".join(printable(text).split()).split(";")
    signs = tuple("=+-@＝＋－＠")
    return ";".join(f"'{part}" if part.lstrip(' "').startswith(signs) else part for part in parts)


def best_so_far(metric: Metric, experiments: list[Experiment]) -> list[float]:
    """Return the best value at the baseline, and then after each experiment."""
    if not metric.baseline:
        return []
    better, values = max if metric.direction == "maximize" else min, [metric.baseline.mean]
    for each in experiments:
        kept = each.value if each.result == "kept" else None
        values.append(values[-1] if kept is None else better(values[-1], kept))
    return values


def chart_of(title: str, metric: Metric, experiments: list[Experiment]) -> Chart:
    best = [Point(number, value) for number, value in enumerate(best_so_far(metric, experiments))]
    series = [Series("best so far", best, joined="steps", shape=None)]
    for result, tone in (_UNMEASURED | _MEASURED).items():
        measured = result in _MEASURED
        points = [
            Point(each.number, each.value, log.log_lines([each])[0], _SHAPES[each.kind] if measured else None)
            for each in experiments
            if each.result == result
        ]
        shape: Shape = "circle" if measured else "cross"
        series.append(Series(result.replace("_", " "), points, tone, shape=shape, hollow=result != "kept"))
    levels = []
    if spread := metric.baseline:
        low, high = spread.mean - spread.deviation, spread.mean + spread.deviation
        levels.append(Level(f"baseline {spread}", low, high))
    if metric.target is not None:
        levels.append(Level(f"target {figure(metric.target)}", metric.target, metric.target, "good"))
    kinds = {each.kind for each in experiments if each.result in _MEASURED}
    return Chart(
        title,
        series,
        x_label="experiment",
        y_label=f"{'Higher' if metric.direction == 'maximize' else 'Lower'} is better: {metric.command}",
        levels=levels,
        shapes={shape: kind for kind, shape in _SHAPES.items() if kind in kinds},
    )


def lessons_of(metric: Metric, experiments: list[Experiment]) -> list[str]:
    confirmed = bool(metric.confirmation and metric.confirmation.confirmed)
    tried = sorted((e for e in experiments if e.kind != "combined"), key=lambda e: e.kind != "structural")
    helped = [one_line(e.hypothesis, 100) for e in tried if e.result == "kept" and confirmed]
    failed = [
        f"{one_line(e.hypothesis, 100)} ({_WHY.get(e.result, 'broke a check or the metric')})"
        for e in tried
        if e.result not in ("kept", "running")
    ]
    about = f"to {metric.direction} `{short_command(metric.command, 80)}`"
    return [*_packed(f"What helped {about}:", helped)[:1], *_packed(f"What did not help {about}:", failed)]


def _packed(lead: str, items: list[str]) -> list[str]:
    entries: list[str] = []
    for item in dict.fromkeys(items):
        if entries and len(entries[-1]) + len(item) + 2 <= LONGEST_ENTRY:
            entries[-1] += f"; {item}"
        else:
            entries.append(f"{lead} {item}")
    return entries[:_MOST_ENTRIES]
