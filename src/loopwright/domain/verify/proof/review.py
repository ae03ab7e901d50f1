"""Decides what the checks show about a change, and lists the doubts that remain. No model is involved."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from loopwright.domain.common.text import one_line, plural
from loopwright.domain.verify.checks import counting_advice
from loopwright.domain.verify.guard.change import Change, Edit
from loopwright.domain.verify.guard.originals import DEFINES, IMPORT
from loopwright.domain.verify.guard.results import Outcome, listed, says_a_name_is_missing
from loopwright.domain.verify.guard.tampering import CheckComparison, CheckObservation
from loopwright.domain.verify.proof.report import Proof
from loopwright.domain.verify.proof.sameness import code_lines

_MOST_TESTS = 20
_ASSERTS = re.compile(
    r"assert|\b(?:expect|should|check|verify)|\b(?:raises|warns)\(|\bt\.(?:Error|Fatal|is|equal|deepEqual)|\brequire\.",
    re.IGNORECASE,
)
_ASSERTS_NOTHING = re.compile(
    r"assert[\w.!]*[ (]*(?:true|1)\W*$|expect\(true\).*|^(?:const|let|var) .*require\(.*", re.IGNORECASE
)
_EXPORTS = re.compile(r"__all__|(?:module\.)?exports\b *= *\{|export *[{*]|pub (?:use|mod)\b")
_NAMES = re.compile(
    r"\b(?:def|class|fn|function|const|let|var|struct|enum|type|func(?: \([^)]*\))?) +(\w+)"
    r"|^(?:(?:module\.)?exports\.|self\.|this\.|pub |async |static )?(\w+) *(?:[=:]|\(.*\{$)"
)


@dataclass(frozen=True)
class ProofReview:
    """The review of a commit whose checks all pass."""

    checks: list[CheckComparison]
    change: Change
    flaky: set[str] = field(default_factory=set)
    """These commands have been flaky at some point in the run."""
    copied: list[str] = field(default_factory=list)
    failed_before: bool = False
    measured: bool = False
    """A metric tells the result from the base, so no check has to."""

    def proof(self) -> Proof:
        doubts = list(self._doubts())
        evidence = self._evidence
        tests = (self._failing or self._unloadable)[:_MOST_TESTS]
        return Proof(
            level="tested" if evidence else "judged",
            summary=evidence or doubts[0],
            doubts=doubts,
            tests=[one_line(test, 200) for test in tests],
        )

    @property
    def idle_tests(self) -> bool:
        """Tell whether source was changed and tests were added, and yet they all pass without the change."""
        if self.measured or not any(views.without_change for views in self.checks):
            return False
        flaky = any(views.now.check.command in self.flaky for views in self.checks)
        proven = self._failing or self._unloadable or any(map(_may_run_tests, self._telling))
        edits = self.change.test_edits
        adds_tests = sum(_test_lines(edit.after) - _test_lines(edit.before) for edit in edits) > 0
        return adds_tests and bool(self.change.source_edits) and not (proven or flaky)

    @cached_property
    def _evidence(self) -> str:
        if self.measured:
            return "The harness measured the gain."
        if count := len(self._failing):
            fail, end = ("fails", "passes") if count == 1 else ("fail", "pass")
            return f"{plural(count, 'test')} {fail} without the change and {end} with it."
        if count := len(self._unloadable):
            end = "passes" if count == 1 else "pass"
            return f"{plural(count, 'test')} cannot even run without the change, and {end} with it."
        if self._telling:
            return f"{self._telling[0].name} fails without the change and passes with it."
        return ""

    def _doubts(self) -> Iterator[str]:
        for views in self.checks:
            if views.now.check.command in self.flaky:
                yield f"The check {views.name} was flaky in this run, so a pass may be luck."
            elif any(seen and seen.check.crowded_out for seen in (views.now, views.base)):
                yield f"The check {views.name} failed while the machine was busy, and passed on its own."
        if not self._evidence:
            yield "No check tells the result from the base." if self.checks else "There is no check."
        if self.copied:
            yield f"New source repeats constants from the tests: {listed(self.copied, 5)}."
        if self.checks and not self.measured:
            yield from self._weaknesses()
        if self.failed_before:
            yield "The same files failed earlier in this run, but for any comments and spacing."

    def _weaknesses(self) -> Iterator[str]:
        """Say where the evidence is less than a counted test whose assertion fails on the base's code."""
        if not any(views.now.tests for views in self.checks):
            yield "No check's tests could be counted."
        elif self._telling and not (self._failing or self._unloadable):
            yield "No test that was counted tells the result from the base."
        elif any(_had_failing_tests(views.base) for views, _ in self._without):
            return  # The owner's own tests were red, and are green.
        elif self._failing and any(map(DEFINES.match, self._new_test_lines)) and not self._new_tests_assert:
            yield "The new tests assert nothing."
        elif self._unloadable and not self._failing and any(map(_rewrites_code, self.change.source_edits)):
            yield "The new tests cannot run on the base, so they say nothing of the edits to its code."

    @cached_property
    def _without(self) -> list[tuple[CheckComparison, CheckObservation]]:
        """Pair each reliable check with its run on the base's code, if it failed there.

        If only tests changed, the result itself is that run, and it passed.
        """
        reliable = [v for v in self.checks if self.change.source and v.now.check.command not in self.flaky]
        pairs = ((views, views.without_change or views.base) for views in reliable)
        return [(views, without) for views, without in pairs if without and not without.check.passed]

    @cached_property
    def _failing(self) -> list[str]:
        """List the tests that now pass, and that ran and failed on the base's code: strong evidence."""
        return _distinct(
            test
            for views, without in self._without
            for test in views.now.passing
            # A new import can keep a whole file from loading. The base's own run then shows its old tests.
            if (_outcome(without, test) or _outcome(views.base, test)) == "failed"
        )

    @cached_property
    def _unloadable(self) -> list[str]:
        """List the tests that now pass, and that could not even run on the base's code.

        That is weaker: an idle test can import a new name. It counts only if the new tests use the name.
        """
        return _distinct(
            test
            for views, without in self._without
            if without.failing
            if self._tests_use_new_names or _had_failing_tests(views.base)
            for test in views.now.passing
            if "passed" not in (_outcome(without, test), _outcome(views.base, test))
        )

    @cached_property
    def _telling(self) -> list[CheckComparison]:
        """List the checks that fail on the base's code, though they name no failing test."""
        telling = []
        for views, without in self._without:
            if without.failing:
                continue
            # New tests alone can upset a type checker or a coverage limit, and that shows nothing.
            loads = self._tests_use_new_names or not says_a_name_is_missing(without.check.excerpt)
            by_new_tests = _may_run_tests(views) and loads
            if by_new_tests or (views.base and not views.base.check.passed):
                telling.append(views)
        return telling

    @cached_property
    def _new_test_lines(self) -> list[str]:
        return [line for edit in self.change.test_edits for line in edit.added if not IMPORT.match(line)]

    @cached_property
    def _new_tests_assert(self) -> bool:
        return any(_ASSERTS.search(_ASSERTS_NOTHING.sub("", line)) for line in self._new_test_lines)

    @cached_property
    def _tests_use_new_names(self) -> bool:
        used = set(re.findall(r"(\w+) *(?:[(\[{.]|[=!]=|::|,)", "\n".join(self._new_test_lines)))
        new = (_names(edit.added) - _names(edit.before.splitlines()) for edit in self.change.source_edits)
        return self._new_tests_assert and any(names & used for names in new)


def _rewrites_code(edit: Edit) -> bool:
    """Tell whether lines of code were changed or removed, other than imports and lists of exports."""
    gone = set(code_lines(edit.before)) - set(code_lines(edit.after))
    return any(not (IMPORT.match(line) or _EXPORTS.match(line)) for line in gone)


def _may_run_tests(views: CheckComparison) -> bool:
    """Tell whether a check may run tests that were not counted, as a script may and a linter does not."""
    return not views.now.tests and counting_advice(views.now.check) is not None


def _outcome(seen: CheckObservation | None, test: str) -> Outcome | None:
    return seen.tests.outcomes.get(test) if seen and seen.tests else None


def _had_failing_tests(seen: CheckObservation | None) -> bool:
    return bool(seen and set(seen.failing) - set(seen.check.exempt))


def _distinct(tests: Iterator[str]) -> list[str]:
    return list(dict.fromkeys(tests))


def _test_lines(text: str) -> int:
    lines = (line for line in text.splitlines() if not IMPORT.match(line))
    return sum(bool(_ASSERTS.search(line) or DEFINES.match(line)) for line in lines)


def _names(lines: list[str]) -> set[str]:
    return {match[match.lastindex or 0] for line in lines for match in _NAMES.finditer(line.strip()[:1000])}
