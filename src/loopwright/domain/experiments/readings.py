"""The number in a metric command's output. A crash, a time-out or NaN is never a score."""

import contextlib
import json
import math
import re
from collections.abc import Iterator

from loopwright.domain.base import Model
from loopwright.domain.sandbox import CommandResult
from loopwright.domain.text import digest, one_line, printable

# Not the 95 of p95, nor a part of 1.2.3. A unit may follow.
_NUMBER = re.compile(
    r"(?<![\w.])[-+]?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?(?!\.?\d)"
    r"|(?<![\w.])[-+]?(?:nan|inf|infinity)\b",
    re.IGNORECASE,
)
_WORD = re.compile(r"[^\W\d_]+")
_LOOKED_AT = 200_000


class Shape(Model):
    """How the number stands in the output. What prints a number of its own changes that."""

    label: str
    alone: bool
    """No other number is labelled the same."""


class Reading(Model):
    value: float | None = None
    shape: Shape | None = None
    fault: str = ""
    busy: bool = False
    """Another measurement holds the machine, so none was made."""


def read_metric(ran: CommandResult, field: str | None, pattern: str | None) -> Reading:
    output = printable(ran.output.replace("\r", "\n"))[-_LOOKED_AT:]
    tail = f" It printed: {one_line(output.strip()[-300:], 300)}" if output.strip() else ""
    if ran.timed_out or ran.exit_code:
        how = "timed out" if ran.timed_out else f"ended with exit status {ran.exit_code}"
        return Reading(fault=f"The metric {how}.{tail}")
    found = list(
        _fields(output, field) if field else _matches(output, pattern) if pattern else _numbers(output)
    )
    if not found:
        wanted = f"JSON field `{field}`" if field else "match for the pattern" if pattern else "number"
        return Reading(fault=f"The metric printed no {wanted}.{tail}")
    label, text = found[-1]
    if (value := _finite(text)) is None:
        return Reading(fault=f"The metric gave {one_line(text, 40)}, which is not a finite number.")
    alone = sum(other == label for other, _ in found) == 1
    return Reading(value=value, shape=Shape(label=digest(label, length=8), alone=alone))


def usual_shape(readings: list[Reading]) -> Shape | None:
    """None if even the baseline's output varies in form."""
    shapes = [reading.shape for reading in readings if reading.shape]
    if len({shape.label for shape in shapes}) != 1:
        return None
    return Shape(label=shapes[0].label, alone=all(shape.alone for shape in shapes))


def is_foreign(reading: Reading, usual: Shape | None) -> bool:
    shape = reading.shape
    return bool(usual and shape and (shape.label != usual.label or (usual.alone and not shape.alone)))


def _finite(text: str) -> float | None:
    with contextlib.suppress(ValueError):
        if abs(value := float(text.replace(",", ""))) < 1e100 and math.isfinite(value):
            return value
    return None


def _numbers(output: str) -> Iterator[tuple[object, str]]:
    """Each is labelled by the words on either side of it."""
    for line in output.split("\n"):
        for number in _NUMBER.finditer(line):
            before = _WORD.findall(line[max(number.start() - 40, 0) : number.start()])
            after = _WORD.findall(line[number.end() : number.end() + 40])
            yield (before[-1:], [word.removesuffix("s") or word for word in after[:1]]), number[0]


def _matches(output: str, pattern: str) -> Iterator[tuple[object, str]]:
    for match in re.finditer(pattern, output, re.MULTILINE):
        text = (match[1] if match.re.groups else match[0]) or ""
        numbers = _NUMBER.findall(text)
        yield "", numbers[-1] if numbers else text


def _fields(output: str, field: str) -> Iterator[tuple[object, str]]:
    """From each JSON value that begins a line. Dots lead into objects and lists."""
    decoder, end = json.JSONDecoder(), 0
    for start in (match.end() for match in re.finditer(r"^[ \t]*(?=[{\[])", output, re.MULTILINE)):
        if start >= end:
            with contextlib.suppress(ValueError, RecursionError, LookupError, TypeError):
                value, end = decoder.raw_decode(output, start)
                for part in [field] if isinstance(value, dict) and field in value else field.split("."):
                    value = value[int(part) if isinstance(value, list) else part]
                yield "", str(value)
