"""Chooses the few tests that can show what a change does, so that its proof need not run them all."""

import posixpath
import re

from loopwright.domain.common.base import Record
from loopwright.domain.verify.guard.results import ExecutedTests, file_of

_MOST_TESTS = 200
_JAVASCRIPT = re.compile(r"\.[cm]?[jt]sx?$")
_GO_TEST = re.compile(r"[^:]+::Test\w*(?:\[.*)?", re.DOTALL)


class Selection(Record):
    """A runner may go by either field, and so runs at least the tests that were chosen."""

    pattern: str
    """This regular expression matches the tests' own names, without their groups and parameters."""
    files: list[str]
    """These are the names of their files, without folders."""


def select_tests(base: ExecutedTests | None, now: ExecutedTests | None) -> Selection | None:
    """Select the tests that pass now and did not at the base. Return None if that would save little."""
    if not (base and now):
        return None
    passing = [test for test, outcome in now.outcomes.items() if outcome == "passed"]
    new = [test for test in passing if base.outcomes.get(test) != "passed"]
    names = {_name(test) for test in new}
    if not new or "" in names or len(names) > _MOST_TESTS or 2 * len(new) > len(passing):
        return None
    files = {posixpath.basename(file_of(test)) for test in new}
    return Selection(pattern=f"^(?:{'|'.join(map(re.escape, sorted(names)))})$", files=sorted(files))


def shows_the_change(without: ExecutedTests | None, control: ExecutedTests | None) -> bool:
    """Tell whether the selected tests fail for want of the change, and not for want of the other tests."""
    return bool(without and without.failing and control and control.ran and not control.failing)


def _name(test: str) -> str:
    """Return the name by which the test's runner selects it, or nothing if that runner cannot."""
    if _JAVASCRIPT.search(file_of(test)):
        return test.rpartition("::")[2]
    if file_of(test).endswith(".py") or _GO_TEST.fullmatch(test):
        return test.partition("[")[0].rpartition("::")[2]
    return ""
