"""Reads what `cargo test` and `go test -json` print. The code under test could have forged either."""

import re
from collections import defaultdict

from pydantic import ValidationError

from loopwright.adapters.test_reports.report import Report
from loopwright.domain.verify.guard.results import Outcome
from loopwright.domain.verify.naming import GoEvent, cargo_test_ids, go_test_id
from loopwright.domain.verify.output import without_escapes

_TARGET = re.compile(r"^loopwright-target (.*)\n", re.MULTILINE)
_PROGRAM = re.compile(r"^running (\d+) tests?$", re.MULTILINE)
_TEST = re.compile(
    r"test ([\w:#]+|\S+ - .{0,300}?\(line \d+\))(?: - (?:should panic|compile(?: fail)?))? \.\.\. (ignored)?"
)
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
    for name, test in cargo_test_ids(target, tests).items():
        message = messages.get(name, "")
        if name in failed:
            report.add(test, "errored" if "Couldn't compile the test" in message else "failed", message)
        elif tests[name]:
            report.add(test, "skipped")
        elif ended or f"test {name} ... ok" in output:
            report.add(test, "passed")
    return bool(tests) or not ended


_ACTIONS: dict[str, Outcome] = {"pass": "passed", "fail": "failed", "skip": "skipped"}
_UNBUILT = re.compile(r"FAIL\s+(\S+) \[(?:build|setup) failed\]")
_CRASH = re.compile(r"panic: |fatal error: ")
_FRAMING = re.compile(r"=== [A-Z]+ | *--- [A-Z]+: ")


def read_go(text: str) -> Report:
    packages: dict[str, list[GoEvent]] = defaultdict(list)
    for line in text.split("\n"):
        try:
            event = GoEvent.model_validate_json(line)
        except ValidationError:
            # Before Go 1.24, a package that does not build has a line of text instead of events.
            if not (unbuilt := _UNBUILT.match(line)):
                continue
            event = GoEvent(Action="fail", Package=unbuilt[1], Output=line)
        packages[event.package].append(event)
    errors: dict[str, str] = defaultdict(str)
    for event in packages.pop("", []):
        errors[event.building] += event.output
    report = Report([], finished=bool(packages))
    for package, events in packages.items():
        _read_package(report, package, events, errors.get(events[-1].failed_build, ""))
    return report


def _read_package(report: Report, package: str, events: list[GoEvent], build: str) -> None:
    outcomes: dict[str, Outcome | None] = {}
    printed: dict[str, list[str]] = defaultdict(list)
    paused: dict[str, bool] = {}
    for event in events:
        if event.action in ("pause", "cont"):
            paused[event.test] = event.action == "pause"
        if event.action in _ACTIONS and outcomes.get(event.test) != "failed":  # With -count, tests repeat.
            outcomes[event.test] = _ACTIONS[event.action]
        outcomes.setdefault(event.test, None)
        if not _FRAMING.match(event.output):
            printed[event.test].append(event.output)
    whole, said = outcomes.pop("", None), "".join(printed[""])
    # A test program that reaches its end says so in a line of its own.
    ended = bool({"PASS\n", "FAIL\n"}.intersection(printed[""]))
    report.finished &= bool(whole) and (ended or not outcomes) and None not in outcomes.values()
    # A test that was still waiting for its turn when the program ended has not failed.
    outcomes = {name: outcome for name, outcome in outcomes.items() if outcome or not paused.get(name)}
    crash = "" if ended else _crash(events)
    if whole == "failed" and not {"failed", None}.intersection(outcomes.values()):
        report.add(package, "errored", build + said if _UNBUILT.search(said) else said)
    elif whole == "passed" and not (ended or outcomes) and said.startswith("ok"):
        report.add(package, "skipped")  # TestMain may leave without running the tests, and so may `init`.

    below: dict[str, set[Outcome | None]] = defaultdict(set)
    for name, outcome in outcomes.items():
        for slash in re.finditer("/", name):
            below[name[: slash.start()]].add(outcome)
    failed = [event.test for event in events if event.action == "fail" and event.test]
    last_failed = next((name for name in reversed(failed) if not {"failed", None} & below[name]), "")
    for name, outcome in outcomes.items():
        if {"failed", None} & below[name]:
            continue  # Its subtests stand for it, so that one of them can be exempt.
        if outcome == "passed" and below[name] == {"skipped"}:
            outcome = "skipped"
        own = "".join(printed[name])
        # Go gives a subtest's panic to its parent, and a time-out to only one of the tests that were running.
        above = "".join(printed[name.partition("/")[0]])
        if crash not in own and not outcome:
            own += crash
        elif crash not in own and name == last_failed and crash in above:
            own += above
        report.add(go_test_id(package, name), outcome or "failed", own or above)


def _crash(events: list[GoEvent]) -> str:
    """Return the first line of the panic that ended a test program."""
    return next((event.output for event in reversed(events) if _CRASH.match(event.output)), "")
