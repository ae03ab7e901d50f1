"""Reads the output of Jest, Vitest and Mocha. A file that cannot load is a failure of its own."""

import re
from collections import Counter
from collections.abc import Iterator

from loopwright.domain.verify.naming import join_id
from loopwright.features.triage.logic.logs.lines import Failure, sections

# A project's name may come before the path, and a time and a heap size after it.
_JEST = re.compile(r" ?(FAIL|PASS) +(?:.* )?(\S+\.\w+)(?: \(\d[^()]*\))?$|  ● (\S.*)|Test Suites: ")
_AFTER_JEST = re.compile(r" {0,2}\S")
_NOT_A_TEST = re.compile(r"Console$|(?:Validation|Deprecation) Warning|process\.exit called")
_VITEST = re.compile(r" FAIL +(?:\|[^|]*\| +|\S+  +)?(\S[^>]*?)(?::\d+){0,2}(?: > (.+)| \[ .+ \])$")
_AFTER_VITEST = re.compile(r"⎯| Test Files ")
_MOCHA = re.compile(r"  (?:\d+ failing$|\d+\) (.*))")
_AFTER_MOCHA = re.compile(r" ?\S|  \d+ passing")
_HOOK = re.compile(r'"(?:before|after) (?:all|each)" hook(?:.*? for "(.*)"$)?')
_TEST_BODY = re.compile(r" +at (?:async )?Context\.\S+ \((?:file://)?(.+):\d+:\d+\)")
_MOCHA_CRASH = re.compile(r" ?Exception during run: (.*)")
_PATH = re.compile(r"(?<![^\s('])(?:file://)?(/[^\s:()']+\.[cm]?[jt]sx?)\b")
_TEST_FILE = re.compile(r"[._-](?:test|spec)\.\w+$|/(?:tests?|spec)/")


def read_jest(lines: list[str]) -> Iterator[Failure]:
    outcome = file = ""
    for heading, block in sections(lines, _JEST, _AFTER_JEST):
        if not (title := heading[3]):
            outcome, file = heading[1] or "", heading[2] or ""
        elif outcome != "PASS" and not _NOT_A_TEST.match(title):
            titles = [] if title == "Test suite failed to run" and file else title.split(" › ")
            yield join_id(file, *titles), block


def read_vitest(lines: list[str]) -> Iterator[Failure]:
    """Tests with the same error are listed together above it."""
    waiting = []
    for heading, block in sections(lines, _VITEST, _AFTER_VITEST):
        waiting.append(join_id(heading[1], *(heading[2] or "").split(" > ")))
        if block:
            yield from ((test, block) for test in waiting)
            waiting = []
    yield from ((test, []) for test in waiting)


def read_mocha(lines: list[str]) -> Iterator[Failure]:
    """Mocha names no files, so two tests of one name are told apart by their stacks."""
    found, remaining = [], 0
    for heading, block in sections(lines, _MOCHA, _AFTER_MOCHA):
        if heading[1] is None:
            remaining = int(heading[0].split()[0][:9])
        elif remaining:
            remaining -= 1
            found.append(_mocha_failure([heading[1], *block]))
    count = Counter(test for test, _ in found)
    for test, block in found:
        files = [frame[1] for frame in map(_TEST_BODY.match, block) if frame and count[test] > 1]
        yield join_id(*files[-1:], test), block


def _mocha_failure(lines: list[str]) -> Failure:
    """Each suite has a line, further in than the last, and the test's own ends with a colon."""
    depth = 1
    while depth < len(lines) and re.match(rf" {{{5 + 2 * depth}}}\S", lines[depth]):
        depth += 1
    *suites, title = (line.strip() for line in lines[:depth])
    title = title.removesuffix(":")
    if hook := _HOOK.match(title):  # It fails its whole suite.
        title = "" if suites else hook[1] or title
    end = next((at for at in range(len(lines)) if lines[at : at + 3] == ["", "", ""]), None)
    return join_id(*suites, title), lines[depth:end]


def read_mocha_crash(lines: list[str]) -> Iterator[Failure]:
    """Mocha stops at the first file that cannot load, which only the error's paths show."""
    for heading, block in sections(lines, _MOCHA_CRASH, re.compile(r"\}$|npm ")):
        error = [heading[1], *block[:40]]
        paths = (path for line in error for path in _PATH.findall(line) if "/node_modules/" not in path)
        if files := list(filter(_TEST_FILE.search, paths)):
            yield files[-1], error
