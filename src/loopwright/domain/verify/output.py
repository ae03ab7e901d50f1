"""Shapes a command's output for those who read it, who need its failures most."""

import re

from loopwright.domain.common.text import clip
from loopwright.domain.verify.runners import any_runner

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])?")
# Mocha, compilers, linters and crashes have these in the place of a runner's heading.
_ANY_FAILURE = (
    r" *\d+\) \S|(?:error|ERROR|FAILED|FAIL|panic)\b|Traceback \(|\S+:\d+:(?:\d+:)? (?:fatal )?error\b"
)
_STARTS = (any_runner(lambda runner: runner.failure_start).pattern, _ANY_FAILURE)
_END = re.compile(f"^(?:{any_runner(lambda runner: runner.failure_end).pattern})", re.MULTILINE)
_NODE_CONTEXT = re.compile(
    r" *>? *\d+ ?\|| +at | +(?:actual|expected): | *❯ |\s*Error Trace:|note: run with "
)
_PANIC = re.compile(r"^thread '[^'\n]*' (?:\(\d+\) )?(panicked at \S+:)\n", re.MULTILINE)
# Package managers end the output of a script that failed with these lines, which say only that it did.
_TRAILER = re.compile(
    r"(?:^npm (?:error|ERR!) (?:Lifecycle script|code ELIFECYCLE).*\n?(?:npm .*\n?|\n)*"
    r"|^\W*(?:ELIFECYCLE|ERR_PNPM_RECURSIVE_RUN_FIRST_FAIL)\b.*\n?(?:Exit status .*\n?)?"
    r"|^error Command failed with exit code.*\n?(?:info .*\n?)?)",
    re.MULTILINE,
)
_FRAME = re.compile(r" +at .*(?::\d+|\))(?: \{)?$")
_STATES_AN_ERROR = re.compile(r"(?:Error|Exception|\berror)(?: \[?\w+\]?)?: +[^\s|]")
_LAST_LINES = 8
_SMALLEST_FAILURE = 600

Span = tuple[int, int]


def without_escapes(text: str) -> str:
    """Remove colours, cursor movements, titles and links."""
    return _ESCAPE.sub("", text)


def as_shown(output: str) -> str:
    """Keep only the last state of each line that a progress bar redrew."""
    lines = without_escapes(output).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)


def error_lines(message: str) -> list[str]:
    """Return the error's lines, without the source code that runners print around them."""
    lines = _PANIC.sub(r"\1 ", message).split("\n")  # Rust puts the words of a panic below its place.
    if marked := [line[1:].strip() for line in lines if line.startswith("E  ")]:
        return marked
    if "Traceback (most recent call last)" in message:
        lines = [line for line in lines if not line.startswith((" ", "Traceback"))]
    return [line.strip() for line in lines if re.search(r"\w", line) and not _NODE_CONTEXT.match(line)]


def ending(output: str) -> str:
    """Return a command's last lines, after the last error that it states if they hold none."""
    lines = (_TRAILER.sub("", output).strip() or output.strip()).splitlines()
    lines = [clip(line, 300) for line in lines if not _FRAME.match(line)]
    earlier, last = lines[:-_LAST_LINES], lines[-_LAST_LINES:]
    errors = [] if any(map(_STATES_AN_ERROR.search, last)) else list(filter(_STATES_AN_ERROR.search, earlier))
    return "\n".join([errors[-1], "…", *last] if errors else last)


def excerpt(output: str, limit: int, ref: str) -> str:
    """Keep the failures and both ends within `limit`, and say how to read each part that is left out."""
    if len(output) <= limit:
        return output
    size, note = len(output), len(_left_out(len(output), len(output), ref))
    head, tail = limit // 16, limit // 5
    room = limit - head - tail - note
    failures = _failures(output, head, size - tail)[: max(0, room // (_SMALLEST_FAILURE + 2 * note))]
    kept: list[Span] = []
    # The short ones go first, so that what they do not need is shared among the long ones.
    for done, (start, end) in enumerate(sorted(failures, key=lambda span: span[1] - span[0])):
        share = room // (len(failures) - done)
        if end - start + note <= share:
            kept.append((start, end))
            room -= end - start + note
        else:
            third = (share - 2 * note) // 3  # The error itself is most often at the end.
            kept += [(start, start + third), (end - 2 * third, end)]
            room -= 3 * third + 2 * note
    kept += [(0, head + room // 2), (size - tail - room // 2, size)]

    parts, reached = [], 0
    for start, end in sorted(kept):
        if start - reached > note:
            parts.append(_left_out(start - reached, reached, ref))
            reached = start
        parts.append(output[reached:end])
        reached = max(reached, end)
    return "".join(parts)


def _failures(output: str, after: int, before: int) -> list[Span]:
    """Return what each failure has between two offsets."""
    # A runner's own headings are preferred, since what its tests log can look like any other failure.
    found = ([each.start() for each in re.finditer(f"^(?:{start})", output, re.M)] for start in _STARTS)
    starts: list[int] = next(filter(None, found), [])
    spans: list[Span] = []
    for start, following in zip(starts, [*starts[1:], len(output)], strict=False):
        closed = _END.search(output, start + 1, following)
        end = min(closed.start() if closed else following, before)
        start = max(start, after)
        if spans and spans[-1][1] == start < end and start - spans[-1][0] < _SMALLEST_FAILURE // 3:
            spans[-1] = (spans[-1][0], end)  # A heading belongs with the traceback below it.
        elif start < end:
            spans.append((start, end))
    return spans


def _left_out(count: int, offset: int, ref: str) -> str:
    return f'\n[… {count:,} characters left out; read them with read_output(id="{ref}", offset={offset}) …]\n'
