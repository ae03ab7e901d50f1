"""Finds the failing tests in a runner's output, for when there is no report."""

import re

from loopwright.domain.common.base import Record
from loopwright.domain.common.text import clip, printable
from loopwright.domain.verify.guard.results import names
from loopwright.domain.verify.runners import RUNNERS, any_runner

MOST_FAILURES = 1000
LONGEST_MESSAGE = 3000
_LONGEST_LINE = 1000

# GitHub Actions puts the time before each line, and `gh run view --log` the job and step before that.
_STAMP = re.compile(r"^(?:[^\t]*\t[^\t]*\t)?\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z ?")
_PYTEST_SUMMARY = re.compile(
    r"(?:FAILED|ERROR) (\S+\.py(?:::[^\s\[]+(?:\[.*?\])?)?)(?: - (.*)| +\[ *\d+%\])?"
)
_PYTEST_VERBOSE = re.compile(r"(\S+\.py::[^\s\[]+(?:\[.*\])?) (?:FAILED|ERROR)\b()")
_OPENINGS = {runner.name: re.compile(runner.failure_start) for runner in RUNNERS if runner.failure_start}
_PYTEST_SECTION = _OPENINGS.pop("pytest")
_CLOSING = any_runner(lambda runner: runner.failure_end)


class CiReport(Record):
    """What CI, or one run here, says went wrong."""

    messages: dict[str, str] = {}
    """Each failing test's message."""
    runner: str = ""
    tail: str = ""
    """The end of the output, for a failure outside any test."""


def read_log(text: str) -> CiReport:
    lines = [_STAMP.sub("", printable(line[:_LONGEST_LINE].rstrip())).rstrip() for line in text.split("\n")]
    blocks: dict[str, list[str]] = {}
    sections: dict[str, list[str]] = {}
    block: list[str] = []
    runner = ""
    for line in lines:
        if found := _PYTEST_SUMMARY.fullmatch(line) or _PYTEST_VERBOSE.match(line):
            runner, block = "pytest", []
            blocks[found[1]] = [found[2] or ""]
        elif found := _PYTEST_SECTION.fullmatch(line):
            block = sections.setdefault(found[1], [])
        elif opening := _opening(line):
            runner, test = opening
            block = blocks[test] = []
        elif _CLOSING.match(line):
            block = []
        else:
            block.append(line)
    for test in list(blocks)[:MOST_FAILURES] if runner == "pytest" else ():
        name = test.partition("::")[2] or test
        title = test.partition("::")[2].replace("::", ".") or test
        # Two files can have a test of one name, and a section's title does not say which.
        if title in sections and sum(other.endswith(name) for other in blocks) == 1:
            blocks[test] = sections[title]
    if runner == "go":  # As in a report, a failing subtest stands for its test.
        parents = {test[: slash.start()] for test in blocks for slash in re.finditer("/", test)}
        blocks = {test: block for test, block in blocks.items() if test not in parents}
    messages = {test: clip("\n".join(block).strip(), LONGEST_MESSAGE) for test, block in blocks.items()}
    return CiReport(messages=messages, runner=runner, tail="\n".join(lines[-200:]).strip()[-LONGEST_MESSAGE:])


def _opening(line: str) -> tuple[str, str] | None:
    for runner, pattern in _OPENINGS.items():
        if found := pattern.match(line):
            name, *group = found.groups()
            return runner, f"{group[0].removesuffix(f'.{name}')}.{name}" if group else name
    return None


def same_test(given: str, known: list[str]) -> str | None:
    """Find `given` in `known`. Logs, JUnit files and runners each spell test ids differently."""
    if given in known:
        return given
    last = re.findall(r"\w+", given)[-1:]
    fitting = [test for test in known if all(word in test for word in last) and names(given, test)]
    if given.endswith(".py"):  # A file that failed to collect is not one of its tests.
        return given if fitting else None
    return min(fitting, key=len, default=None)
