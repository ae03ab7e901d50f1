"""Reads the output of `cargo test`, with or without --quiet or --nocapture."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from loopwright.domain.verify.naming import cargo_test_ids, join_id
from loopwright.features.triage.logic.logs.lines import Failure, ends_a_step, sections

_TARGET = re.compile(r" *(?:Running (?:unittests )?(\S+\.rs) \(|Doc-tests \S+$)")
_PROGRAM = re.compile(r"running (\d+) tests?$")
_NAME = r"([\w:#]+|\S{1,300} - .{0,300}?\(line \d+\))(?: - (?:should panic|compile(?: fail)?))?"
_TEST = re.compile(rf"test {_NAME} \.\.\.(?: (.*))?$")
_SECTION = re.compile(rf"---- {_NAME} stdout ----$")
_LISTED = re.compile(rf"    {_NAME}$")
_PANIC = re.compile(r"thread '([^']+)' (?:\(\d+\) )?panicked at ")
_RERUN = re.compile(r"error: (?:doc)?test failed, to rerun pass [`'](?:-p (\S+) )?(?:--test ([\w-]+))?")
_COMPILER = re.compile(r"error(?:\[E\d+\])?: ")
_UNCOMPILED = re.compile(r"error: (?:could not compile|failed to run custom build command for) `([\w-]+)")
_AFTER_AN_ERROR = re.compile(r"warning: |(?:For more information|Some errors have)| *(?:Compiling|Running) ")
_IN_A_TEST_RUN = re.compile(r"test result: | *Finished ")


def read_tests(lines: list[str]) -> Iterator[Failure]:
    """Cargo's own lines come by another stream, so in CI they can arrive among those of a program."""
    programs = [_Program("", 0, part="before")]  # The log may begin in the middle of one.
    target = ""
    for line in lines:
        if named := _TARGET.match(line):
            target = named[1] or ""
        elif started := _PROGRAM.match(line):
            programs.append(_Program(target, int(started[1])))
            target = ""
        else:
            programs[-1].read(line)
    count = Counter(test for program in programs for test, _ in program.failures())
    for program in programs:
        # With --quiet no file is named, so the usual one is assumed where a test's name is not enough.
        unclear = any(count[test] > 1 or not test for test, _ in program.failures())
        yield from ((test, block) for test, block in program.failures(unclear) if test)


def read_build(lines: list[str]) -> Iterator[Failure]:
    """A package that does not compile is named after its errors."""
    errors: list[str] = []
    start = re.compile(f"{_COMPILER.pattern}|{_IN_A_TEST_RUN.pattern}")
    for heading, block in sections(lines, start, _AFTER_AN_ERROR):
        if package := _UNCOMPILED.match(heading.string):
            yield package[1], errors or [heading.string, *block]
            errors = []
        elif _COMPILER.match(heading.string) and any(
            line.lstrip().startswith(("-->", "=")) for line in block
        ):
            errors += [heading.string, *block]
        elif not _COMPILER.match(heading.string):
            errors = []


class _Program:
    def __init__(self, target: str, count: int, part: str = "tests") -> None:
        self._package, self._target, self._count = "", target, count
        self._usual_file = ""
        self._failed: dict[str, None] = {}
        self._captured: dict[str, list[str]] = {}
        # With --nocapture, a test's error is a panic of its thread, or what was printed beside its name.
        self._panics: dict[str, list[str]] = defaultdict(list)
        self._beside: dict[str, list[str]] = {}
        self._unclaimed: list[str] = []
        self._block = self._unclaimed
        self._part = part
        self._crashed = False

    def read(self, line: str) -> None:
        if rerun := _RERUN.match(line):
            self._package, self._usual_file = rerun[1] or "", f"tests/{rerun[2]}.rs" if rerun[2] else ""
        elif self._part == "ended":
            return
        elif line.startswith("test result: ") or (ends_a_step(line) and self._part != "before"):
            self._part = "ended"
        elif line in ("failures:", "successes:") and self._part != "before":
            self._part, self._block = line, []
        elif section := _SECTION.match(line):
            self._part = "captured"
            self._block = self._captured[section[1]] = []
        elif self._part == "failures:" and (listed := _LISTED.match(line)):
            self._failed[listed[1]] = None
        elif self._part == "tests":
            self._read_among_tests(line)
        else:
            self._block.append(line)

    def _read_among_tests(self, line: str) -> None:
        if test := " ..." in line and _TEST.search(line):
            rest = test[2] or ""
            if rest == "FAILED":
                self._failed[test[1]] = None
            if re.match(r"ok$|FAILED$|ignored\b", rest):
                self._beside[test[1]] = self._unclaimed
                self._block = self._unclaimed = []
            else:  # On one thread, the name comes before the output.
                self._block = self._beside[test[1]] = [rest]
        elif (panic := _PANIC.match(line)) and panic[1] not in ("main", "<unnamed>"):
            self._block = self._panics[panic[1]]
            self._block.append(line)
        elif "process didn't exit successfully" in line:
            self._block.append(line.strip())
            self._unclaimed, self._crashed, self._part = self._block, True, "ended"
        elif line not in ("FAILED", "ok", "Caused by:"):
            self._block.append(line)

    def failures(self, guess: bool = False) -> Iterator[Failure]:
        target = join_id(self._package, self._target or (self._usual_file if guess else ""))
        failed = self._failed or dict.fromkeys(self._captured if self._part != "ended" else ())
        ids = cargo_test_ids(target, self._beside | failed, numbered=len(self._beside) >= self._count)
        for name in failed:
            yield ids[name], self._captured.get(name) or self._panics[name] or self._beside.get(name, [])
        if self._crashed:
            yield target, self._unclaimed
