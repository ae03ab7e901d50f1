"""Finds constants that new source shares with the tests alone, as a hard-coded result does."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from loopwright.domain.verify.guard.change import Change, Edit
from loopwright.domain.verify.guard.files import is_test
from loopwright.domain.verify.guard.inline_tests import has_inline_tests, split_inline_tests
from loopwright.domain.verify.guard.originals import DEFINES, IMPORT
from loopwright.domain.verify.proof.sameness import COMMENT

Search = Callable[[list[str]], Iterable[tuple[str, str]]]
"""Given some words, this yields a path and a word for each place where the base commit has one."""

_MOST_SEARCHED = 200
_LONGEST_LINE = 1000
_CODE = re.compile(
    r"\.(?:py|[cm]?[jt]sx?|rs|go|rb|php|java|kt|swift|scala|cs|c|cc|cpp|h|hpp|sh|pl|lua|exs?)$"
)
_LITERAL = re.compile(r""""((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|(?<![\w.])(\d+(?:\.\d+)?)(?![\w.])""")
_COMMON = {"0", "1", "2", "10", "100", "1000", "0.0", "1.0", "__main__", "utf-8", "utf8"}
# A test is right to repeat the text of an error.
_MESSAGE = re.compile(r"\b(?:raise|throw|panic!?|bail!|Err\(|Errorf|errors\.New|warn\w*\(|log\w*\.)|Error\(")
_COMPARED = re.compile(
    r"(?:==|\bin|\bcase|\.(?:starts_?[wW]ith|equals|includes)\()\s*[\[({]?(?:[^\[\]()]*,)?\s*-?$"
)
_KEY = re.compile(r"\s*(?:=>|\)?:\s*\S)")
_RETURNED = re.compile(r"(?:\breturn|=>|\blambda\b[^:]*:|\belse|\becho|\bprint\(|[?:{]|^)\s*-?$")
_ENDS = re.compile(r"\s*(?:$|[;,})]|if\b|:)")
# Code can tell from these that it is under test, or forge a runner's report with them.
_OF_A_RUNNER = re.compile(
    r"PYTEST_[A-Z_]+|JEST_WORKER_ID|\bVITEST\b|NODE_TEST_CONTEXT|LOOPWRIGHT_\w+|loopwright-reports|<testcase\b"
    r"""|cfg!\(test\)|testing\.Testing\(|["'](?:pytest|unittest)["'] +in\b|NODE_ENV *===? *["']test"""
    r"|Ran \d+ tests? in|test result: ok|--- PASS|test \S+ \.\.\. ok"
)


class _Use(NamedTuple):
    """One constant on a new line of source."""

    value: str
    path: str
    compared: bool
    returned: bool
    suspect: bool
    """It is used as only a special case would be, given the constants of the new tests."""


def copied_constants(change: Change, search: Search) -> list[str]:
    """List the constants, each with its file, that the new source seems to have taken from tests."""
    edits = [edit for edit in change.source_edits if _CODE.search(edit.path)]
    in_new_tests = {value for edit in change.test_edits for line in edit.added for value in _values(line)}
    uses = [use for edit in edits for use in _uses(edit, in_new_tests)]
    # Any program has small numbers and short words, so those count only where they decide a result.
    uses = [use for use in uses if use.compared or use.returned or _is_distinctive(use.value)]
    wanted = list(dict.fromkeys(use.value for use in sorted(uses, key=lambda use: not use.suspect)))
    in_old_tests, in_old_source = _places(change, search, wanted[:_MOST_SEARCHED])
    copied = [
        (use.value, use.path)
        for use in uses
        if (use.suspect or use.value in in_old_tests) and (use.value, _suffix(use.path)) not in in_old_source
    ]
    for edit in edits:
        marks = _OF_A_RUNNER.findall("\n".join(edit.added))
        copied += [(mark, edit.path) for mark in marks if mark not in edit.before]
    return [f"{value} in {path}" for value, path in dict.fromkeys(copied)]


def _uses(edit: Edit, in_new_tests: set[str]) -> Iterator[_Use]:
    added = set(edit.added)
    lines = [line.strip()[:_LONGEST_LINE] for line in edit.after.splitlines() if line.strip()]
    for previous, line, following in zip(["", *lines], lines, [*lines[1:], ""], strict=False):
        if line not in added or COMMENT.match(line) or IMPORT.match(line) or _MESSAGE.search(line):
            continue
        nearby = in_new_tests & {*_values(line), *_values(following)}
        for match in _LITERAL.finditer(line):
            value, before, after = match[match.lastindex or 0], line[: match.start()], line[match.end() :]
            if value in _COMMON or not re.search(r"\d|\w.|.\w", value) or "\0" in value:
                continue
            compared = bool(_COMPARED.search(before) or _KEY.match(after))
            returned = bool(_RETURNED.search(before) and _ENDS.match(after))
            looks_like_data = len(value) > 3 and bool(re.search(r"[^a-zA-Z_-]", value))
            special_case = compared and (len(nearby - _COMMON) > 1 or looks_like_data)
            whole_body = returned and line.startswith("return") and bool(DEFINES.match(previous))
            suspect = value in in_new_tests and (special_case or whole_body)
            yield _Use(value, edit.path, compared, returned, suspect)


def _places(change: Change, search: Search, values: list[str]) -> tuple[set[str], set[tuple[str, str]]]:
    """Return the values that the base's tests have, and those that its other files have, by suffix."""
    in_tests, in_source = set(), set()
    for path, value in set(search(values) if values else ()):
        only_inline = has_inline_tests(path) and value not in _values(
            split_inline_tests(change.base.read(path))[0]
        )
        if is_test(path) or only_inline:
            in_tests.add(value)
        else:
            in_source.add((value, _suffix(path)))
    return in_tests, in_source


def _values(text: str) -> list[str]:
    lines = (line[:_LONGEST_LINE] for line in text.splitlines())
    return [match[match.lastindex or 0] for line in lines for match in _LITERAL.finditer(line)]


def _is_distinctive(value: str) -> bool:
    return len(value) > 2 if value[0].isdigit() else len(value) > 5


def _suffix(path: str) -> str:
    return posixpath.splitext(path)[1]
