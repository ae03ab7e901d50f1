"""Finds the tests here that a log or a JUnit file means. Each spells test ids in its own way."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from loopwright.domain.verify.guard.results import file_of
from loopwright.features.triage.logic.signs import error_line

_SCRIPT = re.compile(r"\.(?:py|[cm]?[jt]sx?)$")
_SEPARATOR = re.compile(r"::|[/\\.\[\]#>›\s]")


def groups_of(test: str) -> Iterator[str]:
    """Yield the ids of the file or package, the suites and the function that a test is part of."""
    name, bracket, _ = test.partition("[") if "[" not in file_of(test) else (test, "", "")
    yield from (name[: each.start()] for each in re.finditer("::", name))
    if bracket:
        yield name


class KnownTests:
    """The tests of one check, with the groups that they are part of."""

    def __init__(self, tests: Iterable[str], failing: dict[str, str]) -> None:
        """`failing` has each failing test's message."""
        self.tests, self._failing = dict.fromkeys(tests), failing
        self._failing_in: dict[str, list[str]] = {}
        for test in self.tests:
            for group in groups_of(test):
                self._failing_in.setdefault(group, []).extend([test] if test in self._failing else [])
        self._by_last_word: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for each in self.tests | self._failing_in:
            words = _words(each)
            self._by_last_word[words.rpartition(" ")[2]].append((words, each))

    def meant_by(self, given: str, message: str) -> list[str]:
        """A group means those of its tests that fail here. If none does, it stands for itself."""
        fitting = [given] if given in self.tests or given in self._failing_in else self._fitting(given)
        if failing := [test for each in fitting for test in self._failures(each, message)]:
            return failing
        return sorted(fitting, key=len)[:1]

    def fails(self, test: str) -> bool:
        return test in self._failing

    def _failures(self, found: str, message: str) -> list[str]:
        if found in self.tests:
            return [found] if found in self._failing else []
        if _SCRIPT.search(found):  # A file that could not load in CI may have other failures here.
            error = error_line(message)
            return [test for test in self._failing_in[found] if error_line(self._failing[test]) == error]
        if cases := [test for test in self._failing_in[found] if test.startswith(f"{found}[")]:
            return cases
        # Vitest reports the failure of a suite's hook as one of its file.
        return self._failing_in[found] or [file for file in [file_of(found)] if file in self._failing]

    def _fitting(self, given: str) -> list[str]:
        """Either id may have more folders in front, since CI can run anywhere."""
        words, (package, _, rest) = _words(given), given.partition("::")
        # Cargo's log has a path from the package's folder, and its report has one from the workspace's.
        in_package = _words(rest) if file_of(rest).endswith(".rs") else None
        fitting = [
            each
            for known, each in self._by_last_word.get(words.rpartition(" ")[2], ())
            if known.endswith(words)
            or (words.endswith(known) and "." in file_of(each))
            or (in_package and known.endswith(in_package) and file_of(each) == package)
        ]
        whole = [each for each in fitting if each.endswith((f"::{given}", f"/{given}"))]
        deepest = [each for each in fitting if given.endswith(f"/{each}")]
        return (whole or sorted(deepest, key=len)[-1:] or fitting) if words else []


def with_logged(
    reported: dict[str, str], tests: Collection[str], logged: dict[str, str], finished: bool
) -> dict[str, str]:
    """Complete the failures of a run's report from its output, since a report has only what befell a test."""
    known, messages = KnownTests(tests, reported), dict(reported)
    for given, message in logged.items():
        for test in known.meant_by(given, message) or ([] if finished else [given]):
            if (test in reported or test not in known.tests) and not messages.get(test):
                messages[test] = message
    return messages


def _words(test: str) -> str:
    parts = _SEPARATOR.split(re.sub(r"(?:/__init__)?\.py(?=::|$)", "", test))
    return "".join(f" {part}" for part in parts if part)
