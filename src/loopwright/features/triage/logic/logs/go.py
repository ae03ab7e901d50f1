"""Reads the output of `go test`, with or without -v or -json."""

import re
from collections import defaultdict
from collections.abc import Iterator

from pydantic import ValidationError

from loopwright.domain.common.text import printable
from loopwright.domain.verify.naming import GoEvent, go_test_id
from loopwright.domain.verify.runners import any_runner
from loopwright.features.triage.logic.logs.lines import Failure, ends_a_step, indent_of, sections

_TURN = re.compile(r"=== (RUN|PAUSE|CONT|NAME)(?: +(\S+))?$")
# A test's own output need not end with a newline.
_RESULT = re.compile(r"(?: *|\S.*?)--- (FAIL|PASS|SKIP): (\S+) \(\d")
_PACKAGE = re.compile(r"(FAIL|ok|\?)\s+(\S+)\s+(?:[\d.]+s\b|\(cached\)|\[(?:no test|(build|setup) failed))")
_CRASH = re.compile(r"panic: |fatal error: ")
_TIMED_OUT = re.compile(r"\s+((?:Test|Example|Fuzz)\S*) \(\d[\w.]*\)$")
_BUILD = re.compile(r"# (?:(\S+) )?\[?([^\s\[\]]+?)(\.test)?\]?$")
_AFTER_BUILD = re.compile(r"(?!\S+:\d+:|\t|package \S|vet: )")
_AFTER_A_RUNNER = any_runner(lambda runner: runner.failure_end)


def as_text(lines: list[str]) -> Iterator[str]:
    """Replace the events of -json, in which packages are mixed, with what -v prints."""
    held: dict[str, list[str]] = defaultdict(list)
    speaking: dict[str, str] = {}
    for line in lines:
        if not (event := _event(line)):
            yield line
            continue
        package = event.package
        if event.output and event.test and speaking.get(package) != event.test:
            held[package].append(f"\n=== NAME  {event.test}\n")
            speaking[package] = event.test
        held[package].append(event.output)
        if not event.test and event.action in ("pass", "fail", "skip", "build-output"):
            yield from _lines(held.pop(package))
    for rest in held.values():
        yield from _lines(rest)


def _event(line: str) -> GoEvent | None:
    try:
        return GoEvent.model_validate_json(line) if line.startswith("{") else None
    except ValidationError:
        return None


def _lines(outputs: list[str]) -> list[str]:
    return [printable(line) for line in "".join(outputs).splitlines() if line]


def read_go(lines: list[str]) -> Iterator[Failure]:
    """Only the line after a package's tests names it."""
    errors = _build_errors(lines)
    package = _Package()
    for line in lines:
        if ended := _PACKAGE.match(line):
            if ended[3]:
                yield ended[2], errors.get(ended[2]) or errors.get("") or [line]
                continue
            if ended[1] == "FAIL":
                yield from package.failures(ended[2])
            package = _Package()
        elif ends_a_step(line):
            yield from package.failures("")
            package = _Package()
        else:
            package.read(line)
    yield from package.failures("")


def _build_errors(lines: list[str]) -> dict[str, list[str]]:
    """A package with no errors of its own failed for one that it imports, whose errors have the key ""."""
    errors: dict[str, list[str]] = defaultdict(list)
    for heading, block in sections(lines, _BUILD, _AFTER_BUILD):
        errors[heading[2]] += block
        if not heading[3]:
            errors[""] += block
    return errors


class _Package:
    """With -v, a test's output comes before its result. Without, it comes after, indented."""

    def __init__(self) -> None:
        self._printed: dict[str, list[str]] = defaultdict(list)
        self._failed: dict[str, None] = {}
        self._running: dict[str, None] = {}
        self._speaking = ""
        self._results: list[tuple[int, str]] = []
        """The indent and name of the latest result, after those of the tests that it is part of."""
        self._last_failed = ""
        self._unclaimed: list[str] = []
        self._crash: list[str] = []
        self._finished = False

    def read(self, line: str) -> None:
        if turn := _TURN.match(line):
            self._take_turn(turn[1], turn[2] or "")
        elif result := _RESULT.match(line):
            self._take_result(result[1], result[2], indent_of(line))
        elif line in ("FAIL", "PASS"):
            self._speaking, self._results, self._crash = "", [], []
            self._finished = bool(self._failed)
        elif self._crash or _CRASH.match(line):
            self._crash.append(line)
        elif owner := self._speaking or self._owner_by_indent(line):
            self._printed[owner].append(line)
        elif _AFTER_A_RUNNER.match(line):
            self._unclaimed = []
        else:
            self._unclaimed.append(line)

    def _take_turn(self, verb: str, name: str) -> None:
        self._speaking, self._results = name, []
        if verb == "PAUSE":
            self._running.pop(name, None)
            self._speaking = ""
        elif verb != "NAME":
            self._running[name] = None

    def _take_result(self, outcome: str, name: str, indent: int) -> None:
        # The program went on, so a test only printed what looked like a crash.
        self._printed[self._speaking] += self._crash
        self._speaking, self._unclaimed, self._crash, self._finished = "", [], [], False
        self._results = [*(each for each in self._results if each[0] < indent), (indent, name)]
        self._running.pop(name, None)
        if outcome == "FAIL":
            self._failed[name] = None
            if not self._last_failed.startswith(f"{name}/"):
                self._last_failed = name

    def _owner_by_indent(self, line: str) -> str:
        if self._results and self._results[-1][1].startswith("Example"):
            return self._results[-1][1]  # What it got and wanted is not indented.
        depth = indent_of(line.expandtabs(4))
        return next((name for indent, name in reversed(self._results) if indent < depth), "")

    def failures(self, package: str) -> Iterator[Failure]:
        """With no `package`, the log breaks off here."""
        stopped = self._stopped() if package or self._crash else {}
        failed = self._failed | stopped
        # As in a report, a failing subtest stands for its test.
        parents = {name[: slash.start()] for name in failed for slash in re.finditer("/", name)}
        for name in (name for name in failed if name not in parents):
            own = [*self._printed[name], *(self._crash[:100] if name in stopped else ())]
            yield go_test_id(package, name), own or self._printed[name.partition("/")[0]]
        if package and not stopped and not self._finished and (self._crash or self._unclaimed or not failed):
            yield package, self._crash or self._unclaimed

    def _stopped(self) -> dict[str, None]:
        """Return the tests to blame if the program ended early."""
        if self._crash and "[recovered" in self._crash[0] and self._last_failed:
            return {self._last_failed: None}
        listed = filter(None, map(_TIMED_OUT.match, self._crash))
        return dict.fromkeys(each[1] for each in listed) or self._running
