"""How a search looks in a terminal."""

import math
import textwrap
from collections.abc import Iterator

from loopwright.domain.common.text import StyledLine, one_line, plural
from loopwright.features.experiments.logic.exports import best_so_far
from loopwright.features.experiments.schema.log import Experiment, Metric
from loopwright.features.experiments.schema.noise import figure

_HEADINGS = ("#", "Kind", "On", "Value", "Change", "Result")
_STYLES = {"kept": "green", "failed": "red", "disqualified": "red", "running": "cyan"}
_HEIGHT, _LEAST_WORDS = 7, 30


def experiment_lines(metric: Metric, experiments: list[Experiment], width: int) -> Iterator[StyledLine]:
    target = "" if metric.target is None else f", to reach {figure(metric.target)}"
    yield f"{'Metric':<11}{metric.direction} `{one_line(metric.command, 200)}`{target}", ""
    if spread := metric.baseline:
        span = f"{figure(spread.low)} to {figure(spread.high)}" if spread.deviation else "all equal"
        yield f"{'Baseline':<11}{spread} ({plural(spread.count, 'measurement')}, {span})", ""
    if metric.best_experiment:
        yield _best(metric, experiments)
    for part in (_table(metric, experiments, width), _chart(metric, experiments, width)):
        if lines := list(part):
            yield "", ""
            yield from lines


def _best(metric: Metric, experiments: list[Experiment]) -> StyledLine:
    which = f"(experiment {metric.best_experiment})"
    if not (found := metric.confirmation):
        value = figure(best_so_far(metric, experiments)[-1])
        return f"{'Best':<11}{value} {which}, not confirmed", "yellow"
    verdict = "confirmed" if found.confirmed else "not confirmed"
    afresh = f"{verdict} afresh against {found.before} ({plural(found.after.count, 'measurement')} of each)"
    style = "green" if found.confirmed else "yellow"
    return f"{'Best':<11}{found.after} {which}, {afresh}", style


def _table(metric: Metric, experiments: list[Experiment], width: int) -> Iterator[StyledLine]:
    if not experiments:
        return
    rows = [_HEADINGS, *(_cells(metric, each) for each in experiments)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    heading, *lines = (
        "".join(f"{cell:{side}{room}}  " for cell, side, room in zip(row, "><>>><", widths, strict=True))
        for row in rows
    )
    beside = width - len(heading) >= _LEAST_WORDS
    indent = " " * (len(heading) if beside else widths[0] + 2)
    room = max(width - len(indent), _LEAST_WORDS)
    yield f"{heading}Hypothesis" if beside else heading.rstrip(), "bold"
    for each, line in zip(experiments, lines, strict=True):
        words, style = textwrap.wrap(one_line(each.hypothesis, 200), room), _STYLES.get(each.result, "")
        yield (line + (words.pop(0) if words and beside else "")).rstrip(), style
        yield from ((indent + more, style) for more in words)
        for why in textwrap.wrap(one_line(each.reason, 300), room - 2):
            yield f"{indent}│ {why}", "dim"


def _cells(metric: Metric, each: Experiment) -> tuple[str, ...]:
    """The change is the metric's own, so it is negative where a minimized one improves."""
    sign = 1 if metric.direction == "maximize" else -1
    gain = each.relative_gain
    change = "" if gain is None else f"{sign * gain:+.1%}" if gain else "0%"
    value = "" if each.value is None else figure(each.value)
    result = each.result.replace("_", " ")
    return str(each.number), each.kind, str(each.builds_on or "base"), value, change, result


def _chart(metric: Metric, experiments: list[Experiment], width: int) -> Iterator[StyledLine]:
    best = best_so_far(metric, experiments)
    values = [*best, *(each.value for each in experiments if each.value is not None)]
    if len(set(values)) < 2:
        return
    low, high = min(values), max(values)
    labels = {0: figure(high), _HEIGHT - 1: figure(low)}
    margin = max(map(len, labels.values()))
    pace = min(4.0, max(min(width, 100) - margin - 4, 10) / len(experiments))
    columns = [math.floor(number * pace) for number in range(len(best))]
    *grid, axis = [[fill] * (columns[-1] + 1) for fill in " " * _HEIGHT + "─"]

    def row(value: float) -> list[str]:
        return grid[round((high - value) / (high - low) * (_HEIGHT - 1))]

    for value, start, end in zip(best, columns, [*columns[1:], columns[-1] + 1], strict=True):
        row(value)[start:end] = "─" * (end - start)
    for each in sorted(experiments, key=lambda each: each.result == "kept"):
        if each.value is not None:
            row(each.value)[columns[each.number]] = "●" if each.result == "kept" else "○"
        elif each.result != "running":
            axis[columns[each.number]] = "×"
    for place, cells in enumerate(grid):
        tick = "┤" if place in labels else "│"
        yield f"{labels.get(place, ''):>{margin}} {tick}{''.join(cells)}".rstrip(), ""
    yield f"{'':{margin}} └{''.join(axis)}", ""
    yield f"{'':{margin}}  0{len(experiments):>{columns[-1]}}", "dim"
    yield "─ best so far  ● kept  ○ not kept  × no score", "dim"
