"""The number in a metric command's output. A crash, a time-out or NaN is never a score."""

import contextlib
import json
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from loopwright.domain.common.text import digest, one_line, printable
from loopwright.domain.workspace.environment import CommandResult
from loopwright.features.experiments.schema.search import OutputShape, Reading

# This skips the 95 of p95 and the parts of 1.2.3. A unit may follow.
_NUMBER = re.compile(
    r"(?<![\w.])[-+]?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?(?!\.?\d)"
    r"|(?<![\w.])[-+]?(?:nan|inf|infinity)\b",
    re.IGNORECASE,
)
_WORD = re.compile(r"[^\W\d_]+")
_LONGEST_OUTPUT = 200_000

# A shell's `time` prints 1m2.5s, and GNU's prints 1:02.50.
_MINUTES = re.compile(r"(?<![\w:.])(\d{1,6})(?:m(\d\d?[.,]\d+)s\b|:(\d\d\.\d+))")

# This matches Python's warnings with their source line, Node's and plain ones, but not `warnings: 3`.
_WARNING = re.compile(
    r"^(?:.*?:\d+: \w*Warning: .*(?:\n  .*)?|\(node:\d+\) .*|[ \t]*(?i:warn(?:ing)?): +[^\W\d].*)$",
    re.MULTILINE,
)
_UNIT = re.compile(r"[ \t]*([^\W\d_]+)")
_NANOSECONDS = {
    **dict.fromkeys(("ns", "nsec"), 1),
    **dict.fromkeys(("us", "µs", "μs", "usec"), 10**3),
    **dict.fromkeys(("ms", "msec"), 10**6),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 10**9),
}
_SIZE = re.compile(r"[kmgt]i?b?|b", re.IGNORECASE)


class _Found(NamedTuple):
    label: object
    text: str
    line: str
    unit: str = ""


def read_metric(ran: CommandResult, field: str | None, pattern: str | None) -> Reading:
    output = printable(ran.output.replace("\r", "\n").replace("−", "-"))[-_LONGEST_OUTPUT:]
    tail = f" It printed: {one_line(output.strip()[-300:], 300)}" if output.strip() else ""
    if ran.timed_out or ran.exit_code:
        how = "timed out" if ran.timed_out else f"ended with exit status {ran.exit_code}"
        return Reading(fault=f"The metric {how}.{tail}")
    numbers = _fields(output, field) if field else _matches(output, pattern) if pattern else _numbers(output)
    if not (found := list(numbers)):
        wanted = f"JSON field `{field}`" if field else "match for the pattern" if pattern else "number"
        return Reading(fault=f"The metric printed no {wanted}.{tail}")
    label, text, line, unit = found[-1]
    if (value := _finite(text)) is None:
        return Reading(fault=f"The metric gave {one_line(text, 40)}, which is not a finite number.")
    alone = sum(other.label == label for other in found) == 1
    shape = OutputShape(label=digest(label, length=8), alone=alone, unit=_NANOSECONDS.get(unit, 1))
    return Reading(value=value, shape=shape, line=one_line(line, 100))


def usual_shape(readings: list[Reading]) -> OutputShape | None:
    """Return None if the readings vary in shape."""
    shapes = [reading.shape for reading in readings if reading.shape]
    if len({shape.label for shape in shapes}) != 1:
        return None
    return shapes[0].model_copy(update={"alone": all(shape.alone for shape in shapes)})


def has_unusual_shape(reading: Reading, usual: OutputShape | None) -> bool:
    shape = reading.shape
    return bool(usual and shape and (shape.label != usual.label or (usual.alone and not shape.alone)))


def _finite(text: str) -> float | None:
    with contextlib.suppress(ValueError):
        if abs(value := float(text.replace(",", ""))) < 1e100 and math.isfinite(value):
            return value
    return None


def _in_seconds(text: str) -> str:
    def seconds(time: re.Match[str]) -> str:
        return f"{round(60 * int(time[1]) + float((time[2] or time[3]).replace(',', '.')), 9)}s "

    return _MINUTES.sub(seconds, text)


def _numbers(output: str) -> Iterator[_Found]:
    """Yield each number, labelled by the words on either side of it."""
    for line in _in_seconds(_WARNING.sub("", output)).split("\n"):
        for number in _NUMBER.finditer(line):
            before = _WORD.findall(line[max(number.start() - 40, 0) : number.start()])
            after = _WORD.findall(line[number.end() : number.end() + 40])
            unit = _unit(line, number.end())
            kind = "s" if unit in _NANOSECONDS else [word.removesuffix("s") for word in after[:1]]
            yield _Found((before[-1:], kind), number[0], line, unit)


def _unit(text: str, at: int) -> str:
    return word[1] if (word := _UNIT.match(text, at)) else ""


def _matches(output: str, pattern: str) -> Iterator[_Found]:
    """Yield each match, labelled by its unit, because 1.1 MB is not less than 900 kB."""
    for match in re.finditer(pattern, output, re.MULTILINE):
        group = min(match.re.groups, 1)
        text = _in_seconds(match[group] or "")
        if not (numbers := list(_NUMBER.finditer(text))):
            yield _Found("", text, match[0])
            continue
        unit = _unit(text + output[match.end(group) : match.end(group) + 40], numbers[-1].end())
        kind = "s" if unit in _NANOSECONDS else unit if _SIZE.fullmatch(unit) else ""
        yield _Found(kind, numbers[-1][0], match[0], unit)


def _fields(output: str, field: str) -> Iterator[_Found]:
    """Yield the field of each JSON value that begins a line. Dots lead into objects and lists."""
    decoder, end = json.JSONDecoder(), 0
    for start in (match.end() for match in re.finditer(r"^[ \t]*(?=[{\[])", output, re.MULTILINE)):
        if start >= end:
            with contextlib.suppress(ValueError, RecursionError, LookupError, TypeError):
                value, end = decoder.raw_decode(output, start)
                for part in [field] if isinstance(value, dict) and field in value else field.split("."):
                    value = value[int(part) if isinstance(value, list) else part]
                yield _Found("", str(value), f"{field}: {value}")
