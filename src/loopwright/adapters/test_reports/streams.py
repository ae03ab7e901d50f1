"""Reads what `cargo test` and `go test -json` print. The code under test could have forged either."""

import re
from collections import Counter, defaultdict

from pydantic import BaseModel, Field, ValidationError

from loopwright.adapters.test_reports.report import Report
from loopwright.domain.verify.guard.results import Outcome
from loopwright.domain.verify.output import without_escapes

_TARGET = re.compile(r"^loopwright-target (.*)\n", re.MULTILINE)
_PROGRAM = re.compile(r"^running (\d+) tests?$", re.MULTILINE)
_TEST = re.compile(
    r"test ([\w:#]+|\S+ - .{0,300}?\(line \d+\))(?: - (?:should panic|compile(?: fail)?))? \.\.\. (ignored)?"
)
_DOC_TEST = re.compile(r"(\S+) - (.*?) ?\(line (\d+)\)")
_FAILURES = re.compile(r"^failures:\n((?:    .+\n)+)\ntest result: FAILED", re.MULTILINE)
_PRINTED = re.compile(r"^---- (.+) stdout ----$", re.MULTILINE)
_UNCOMPILED = re.compile(
    r"^error: (?:could not compile|failed to run custom build command for) `([\w-]+)", re.M
)


def read_cargo(text: str) -> Report:
    """A test's id starts with its package. A source file in that place would be taken for a test file."""
    text = without_escapes(text)
    report = Report([], finished=text.endswith("\nloopwright-finished\n"))
    build = _PROGRAM.split(text, maxsplit=1)[0]
    for package in dict.fromkeys(_UNCOMPILED.findall(build)):
        report.add(package, "errored", build[max(0, build.find("error")) :])
        report.finished = False
    named = True
    targets = ["", *_TARGET.split(text)]
    for target, printed in zip(targets[::2], targets[1::2], strict=True):
        programs = _PROGRAM.split(printed)[1:]
        for count, output in zip(programs[::2], programs[1::2], strict=True):
            named &= _read_program(report, target, output) or count == "0"
    if not (named and (report.cases or _PROGRAM.search(text))):
        report.cases = None  # The format is another, or the targets have harnesses of their own.
    return report


def _read_program(report: Report, target: str, output: str) -> bool:
    """Add the tests of one test program, and tell whether it named any."""
    ended = bool(re.search(r"^test result: ", output, re.MULTILINE))
    report.finished &= ended
    # With --nocapture, a test's own output comes between its name and its result.
    tests = dict(_TEST.findall(re.split(r"\n(?:failures|successes):\n", output)[0]))
    failed = {name.strip() for names in _FAILURES.findall(output) for name in names.splitlines()}
    sections = _PRINTED.split(output.rpartition("\nfailures:\n")[0])[1:]
    messages = dict(zip(sections[::2], sections[1::2], strict=True))
    seen: Counter[str] = Counter()
    for name in sorted(tests, key=lambda name: int(doc[3]) if (doc := _DOC_TEST.fullmatch(name)) else 0):
        test, message = "::".join(filter(None, (target, name))), messages.get(name, "")
        if doc := _DOC_TEST.fullmatch(name):
            # A doc test is known by its line, which any edit moves, so those of one item are numbered.
            test = "::".join(filter(None, ("doc-tests", doc[1], doc[2])))
            seen[test] += 1
            test += f"[{seen[test]}]"
        if name in failed:
            report.add(test, "errored" if "Couldn't compile the test" in message else "failed", message)
        elif tests[name]:
            report.add(test, "skipped")
        elif ended or f"test {name} ... ok" in output:
            report.add(test, "passed")
    return bool(tests) or not ended


class _Event(BaseModel):
    action: str = Field(alias="Action")
    package: str = Field("", alias="Package")
    test: str = Field("", alias="Test")
    output: str = Field("", alias="Output")


_ACTIONS: dict[str, Outcome] = {"pass": "passed", "fail": "failed", "skip": "skipped"}
_UNBUILT = re.compile(r"FAIL\s+(\S+) \[(?:build|setup) failed\]")
_FRAMING = re.compile(r"=== [A-Z]+ | *--- [A-Z]+: ")


def read_go(text: str) -> Report:
    """A subtest is written like a parameter, `package::TestSum[of_none]`, since its name is often data."""
    packages: dict[str, list[_Event]] = defaultdict(list)
    for line in text.split("\n"):
        try:
            event = _Event.model_validate_json(line)
        except ValidationError:
            # Before Go 1.24, a package that does not build has a line of text instead of events.
            if not (unbuilt := _UNBUILT.match(line)):
                continue
            event = _Event(Action="fail", Package=unbuilt[1], Output=line)
        packages[event.package].append(event)
    build = "".join(event.output for event in packages.pop("", []))
    report = Report([], finished=bool(packages))
    for package, events in packages.items():
        _read_package(report, package, events, build)
    return report


def _read_package(report: Report, package: str, events: list[_Event], build: str) -> None:
    outcomes: dict[str, Outcome | None] = {}
    printed: dict[str, list[str]] = defaultdict(list)
    for event in events:
        if event.action in _ACTIONS and outcomes.get(event.test) != "failed":  # With -count, tests repeat.
            outcomes[event.test] = _ACTIONS[event.action]
        outcomes.setdefault(event.test, None)
        if not _FRAMING.match(event.output):
            printed[event.test].append(event.output)
    whole, said = outcomes.pop("", None), "".join(printed[""])
    # A test program that reaches its end says so in a line of its own.
    ended = bool({"PASS\n", "FAIL\n"}.intersection(printed[""]))
    report.finished &= bool(whole) and (ended or not outcomes) and None not in outcomes.values()
    if whole == "failed" and not {"failed", None}.intersection(outcomes.values()):
        report.add(package, "errored", build + said if _UNBUILT.search(said) else said)
    elif whole == "passed" and not (ended or outcomes) and said.startswith("ok"):
        report.add(package, "skipped")  # TestMain may leave without running the tests, and so may `init`.

    below: dict[str, set[Outcome | None]] = defaultdict(set)
    for name, outcome in outcomes.items():
        for slash in re.finditer("/", name):
            below[name[: slash.start()]].add(outcome)
    for name, outcome in outcomes.items():
        if {"failed", None} & below[name]:
            continue  # Its subtests stand for it, so that one of them can be exempt.
        if outcome == "passed" and below[name] == {"skipped"}:
            outcome = "skipped"
        function, _, subtest = name.partition("/")
        # Go gives a subtest's panic to the test that it is part of.
        message = "".join(printed[name]) or "".join(printed[function])
        test = f"{package}::{function}[{subtest}]" if subtest else f"{package}::{function}"
        report.add(test, outcome or "failed", message)
