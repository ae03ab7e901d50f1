"""Charts as SVG that needs nothing else: a file of its own, or inlined in a page.

Text takes the page's colour, and a page may set `--chart-good` and the like.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Literal
from xml.etree.ElementTree import Element, SubElement, tostring

from loopwright.domain.common.text import one_line

Tone = Literal["main", "good", "warn", "bad", "odd", "muted"]
Shape = Literal["circle", "square", "diamond", "cross"]

# The chart is narrow, so that its text is still legible on a phone.
_WIDTH, _TOP, _BOTTOM, _RIGHT = 480, 50, 250, 464
_LETTER, _ROW = 7.6, 20
_TONES: dict[Tone, str] = {  # Each shows on white and on black.
    "main": "#3b82f6",
    "good": "#1a9e63",
    "warn": "#c97f08",
    "bad": "#e5484d",
    "odd": "#a463e0",
    "muted": "#868b94",
}
_SHAPES: dict[Shape, str] = {
    "circle": "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0z",
    "square": "M-4-4h8v8h-8z",
    "diamond": "M0-5.5L5.5 0L0 5.5L-5.5 0z",
    "cross": "M-4-4L4 4M-4 4L4-4",
}
_STYLE = ".loopwright-chart:root{color-scheme:light dark;color:CanvasText;background:Canvas}"


@dataclass(frozen=True)
class Point:
    x: float
    y: float | None
    """A point with no finite value is marked on the axis."""
    tip: str = ""
    shape: Shape | None = None


@dataclass(frozen=True)
class Series:
    name: str
    points: list[Point]
    tone: Tone = "main"
    joined: Literal["line", "steps"] | None = None
    shape: Shape | None = "circle"
    hollow: bool = False


@dataclass(frozen=True)
class Level:
    """A band across the chart, or a dashed line if its ends are equal."""

    name: str
    low: float
    high: float
    tone: Tone = "muted"


@dataclass(frozen=True)
class Chart:
    title: str
    series: list[Series]
    x_label: str = ""
    y_label: str = ""
    levels: list[Level] = field(default_factory=list)
    shapes: dict[Shape, str] = field(default_factory=dict)
    """The legend gives these meanings to the points' own shapes."""
    x_names: dict[float, str] = field(default_factory=dict)
    """These labels, such as dates, replace the numbers."""
    y_covers: tuple[float, ...] = ()
    """The axis must reach these values, such as zero."""


@dataclass(frozen=True)
class _Scale:
    """Maps values to coordinates. It uses decimals, which neither overflow nor round a tick."""

    low: Decimal
    high: Decimal
    start: float
    end: float

    def __call__(self, value: float | Decimal) -> float:
        share = (Decimal(str(value)) - self.low) / (self.high - self.low) if self.high > self.low else 0.5
        return round(self.start + float(share) * (self.end - self.start), 1)


def ticks(values: list[float], whole: bool = False) -> list[Decimal]:
    """Return a few round numbers, evenly spaced, that enclose the values."""
    low, high = (Decimal(str(end(values, default=0))) for end in (min, max))
    if low == high:
        room = Decimal(1) if whole or not low else abs(low) / 10
        low, high = low - room, high + room
    least = max((high - low) / 5, Decimal(whole))
    step = next(s for n in (1, 2, 5, 10) if (s := Decimal(n).scaleb(least.adjusted())) >= least)
    return [n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)]


def as_svg(chart: Chart) -> str:
    points = [point for series in chart.series for point in series.points]
    ends = [end for level in chart.levels for end in (level.low, level.high)]
    marks = ticks([*(y for _, y in _measured(points)), *ends, *chart.y_covers])
    labels, xs = _labels(marks), [*(point.x for point in points), *chart.x_names] or [0]
    left = max(map(len, labels)) * _LETTER + 14
    floor = _BOTTOM - (16 if len(_measured(points)) < len(points) else 0)
    x = _Scale(Decimal(str(min(xs))), Decimal(str(max(xs))), left + 10, _RIGHT - 6)
    y = _Scale(marks[0], marks[-1], floor, _TOP)

    svg = Element("svg", {"xmlns": "http://www.w3.org/2000/svg", "class": "loopwright-chart", "role": "img"})
    _add(svg, "title", chart.title)
    _add(svg, "style", _STYLE)
    _add(svg, "text", one_line(chart.title, 54), x=6, y=18, font_weight=600, font_size=14)
    _add(svg, "text", one_line(chart.y_label, 62), x=6, y=36, opacity=0.75)
    for mark, label in zip(marks, labels, strict=True):
        _add(svg, "path", d=f"M{left:g} {y(mark)}H{_RIGHT}", stroke="currentColor", opacity=0.14)
        _add(svg, "text", label, x=left - 6, y=y(mark) + 4, text_anchor="end")
    _draw_x_axis(svg, chart, xs, x, left)
    for level in chart.levels:
        _draw_level(svg, level, left, _RIGHT, *sorted((y(level.low), y(level.high))))
    size = 1 if len(points) <= 80 else 0.55
    for series in chart.series:
        _draw_series(svg, series, x, y, size)
    height = _draw_legend(svg, chart) + 12
    svg.attrib |= {"viewBox": f"0 0 {_WIDTH} {height}", "width": "640", "fill": "currentColor"}
    svg.set("style", "max-width:100%;height:auto;font:13px system-ui,sans-serif")
    return tostring(svg, encoding="unicode")


def _measured(points: list[Point]) -> list[tuple[float, float]]:
    return [(point.x, point.y) for point in points if point.y is not None and math.isfinite(point.y)]


def _labels(marks: list[Decimal]) -> list[str]:
    plain = [f"{mark.normalize():,f}" for mark in marks]
    short = [f"{mark.normalize():e}".replace("+", "") if mark else "0" for mark in marks]
    return plain if max(map(len, plain)) <= max(9, *map(len, short)) else short


def _draw_x_axis(svg: Element, chart: Chart, xs: list[float], x: _Scale, left: float) -> None:
    marks = [mark for mark in ticks(xs, all(each == int(each) for each in xs)) if x.low <= mark <= x.high]
    marks = marks or [x.low]
    names = sorted(chart.x_names.items()) or zip(map(float, marks), _labels(marks), strict=True)
    _add(svg, "path", d=f"M{left:g} {_BOTTOM}H{_RIGHT}", stroke="currentColor", opacity=0.5)
    taken = 0.0
    for value, name in names:
        half = len(one_line(name, 24)) * _LETTER / 2
        middle = min(max(x(value), half), _WIDTH - half)
        if middle - half >= taken:
            _add(svg, "path", d=f"M{x(value)} {_BOTTOM}v5", stroke="currentColor", opacity=0.5)
            _add(svg, "text", one_line(name, 24), x=middle, y=_BOTTOM + 20, text_anchor="middle")
            taken = middle + half + 10
    label = one_line(chart.x_label, 50)
    _add(svg, "text", label, x=(left + _RIGHT) / 2, y=_BOTTOM + 38, text_anchor="middle", opacity=0.75)


def _draw_level(svg: Element, level: Level, left: float, right: float, top: float, bottom: float) -> None:
    if level.low == level.high:
        drawn = _stroke(svg, f"M{left:g} {top}H{right:g}", level.tone, stroke_dasharray="5 4")
    else:
        outline = f"M{left:g} {top}H{right:g}V{bottom}H{left:g}z"
        drawn = _stroke(svg, outline, level.tone, fill="currentColor", opacity=0.25)
    _add(drawn, "title", level.name)


def _draw_series(svg: Element, series: Series, x: _Scale, y: _Scale, size: float) -> None:
    if series.joined and (measured := sorted(_measured(series.points))):
        first, *rest = ((x(across), y(up)) for across, up in measured)
        form = "H{}V{}" if series.joined == "steps" else "L{} {}"
        path = "M{} {}".format(*first) + "".join(form.format(*each) for each in rest)
        _add(_stroke(svg, path, series.tone, stroke_width=2), "title", series.name)
    for point in series.points:
        if shape := point.shape or series.shape:
            up = next((y(value) for _, value in _measured([point])), _BOTTOM)
            mark = _mark(svg, shape, series.tone, series.hollow, x(point.x), up, size)
            _add(mark, "title", point.tip or f"{series.name}: {point.y}")


def _draw_legend(svg: Element, chart: Chart) -> int:
    """Return the y coordinate of the legend's last row."""
    left, row = 8.0, _BOTTOM + 62
    for name, key in _keys(chart):
        width = 32 + len(name) * _LETTER * 0.95
        if left > 8 and left + width > _WIDTH:
            left, row = 8, row + _ROW
        key.set("transform", f"translate({left:g} {row - 4})")
        _add(key, "text", name, x=21, y=4)
        svg.append(key)
        left += width
    return row


def _keys(chart: Chart) -> Iterator[tuple[str, Element]]:
    for series in (each for each in chart.series if each.points):
        key = Element("g")
        if series.joined:
            _stroke(key, "M0 0h16", series.tone, stroke_width=2)
        if series.shape:
            _mark(key, series.shape, series.tone, series.hollow, 8, 0)
        yield one_line(series.name, 50), key
    for level in chart.levels:
        half = 0 if level.low == level.high else 4
        _draw_level(key := Element("g"), level, 0, 16, -half, half)
        yield one_line(level.name, 50), key
    for shape, name in chart.shapes.items():
        _mark(key := Element("g"), shape, None, True, 8, 0)
        yield one_line(name, 50), key


def _mark(
    parent: Element, shape: Shape, tone: Tone | None, hollow: bool, x: float, y: float, size: float = 1
) -> Element:
    place, fill = f"translate({x} {y}) scale({size})", "transparent" if hollow else "currentColor"
    return _stroke(parent, _SHAPES[shape], tone, transform=place, fill=fill)


def _stroke(parent: Element, path: str, tone: Tone | None, **more: str | float) -> Element:
    colour = {"style": f"color:var(--chart-{tone},{_TONES[tone]})"} if tone else {}
    usual: dict[str, str | float] = {"fill": "none", "stroke": "currentColor", "stroke_width": 1.5, **colour}
    return _add(parent, "path", "", d=path, **usual | more)


def _add(parent: Element, tag: str, text: str = "", /, **attributes: str | float) -> Element:
    written = {name: each if isinstance(each, str) else f"{each:g}" for name, each in attributes.items()}
    element = SubElement(parent, tag, {name.replace("_", "-"): each for name, each in written.items()})
    element.text = re.sub("[\ufffe\uffff]", "\ufffd", one_line(text, 600))  # XML forbids these two.
    return element
