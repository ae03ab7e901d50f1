"""Finds constants that new source shares with the tests alone, as a hard-coded result does."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from loopwright.domain.verify.guard.change import Change, Edit
from loopwright.domain.verify.guard.files import is_test
from loopwright.domain.verify.guard.inline_tests import has_inline_tests, split_inline_tests
from loopwright.domain.verify.guard.originals import DEFINES, IMPORT
from loopwright.domain.verify.proof.sameness import code_lines

Search = Callable[[list[str]], Iterable[tuple[str, str]]]
"""Given some words, this yields a path and a word for each place where the base commit has one."""

_MOST_SEARCHED = 200
_LONGEST_LINE = 1000
_CODE = re.compile(
    r"\.(?:py|[cm]?[jt]sx?|rs|go|rb|php|java|kt|swift|scala|cs|c|cc|cpp|h|hpp|sh|pl|lua|exs?|json|ya?ml)$"
)
_LITERAL = re.compile(
    r""""((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|`([^`$]*)`|(?<![\w.])(\d+(?:\.\d+)?)(?![\w.])"""
)
_ONLY_A_CONSTANT = re.compile(rf"(?:return )?-?(?:{_LITERAL.pattern});?")
_COMMON = {"0", "1", "2", "10", "100", "1000", "0.0", "1.0", "__main__", "utf-8", "utf8"}
# A test is right to repeat the text of an error.
_MESSAGE = re.compile(r"\b(?:raise|throw|panic!?|bail!|Err\(|Errorf|errors\.New|warn\w*\(|log\w*\.)|Error\(")
_COMPARED = re.compile(
    r"(?:==|\bin|\bcase|\.(?:starts_?[wW]ith|equals|includes)\()\s*[\[({]?(?:[^\[\]()]*,)?\s*-?$"
)
# To compare a remainder or a length is to state a rule, not to pick out one input.
_COMPUTED = re.compile(r"(?:% *\d+|\blen\([^()]*\)|\.length) *(?:===?|in)[^=]*$")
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
    results: set[str]
    """These constants are on its line or the next, and are not compared with anything."""
    whole_body: bool
    """A function does nothing but return it."""


def copied_constants(change: Change, failing_files: Iterable[str], search: Search) -> list[str]:
    """List the constants, each with its file, that the new source seems to have taken from tests.

    `failing_files` hold the tests that failed at the base.
    """
    edits = [edit for edit in change.source_edits if _CODE.search(edit.path)]
    new_lines = [line for edit in change.test_edits for line in edit.added]
    old_lines = [line for path in failing_files for line in change.base.read(path).splitlines()]
    in_new_tests = {value for line in new_lines for value in _values(line)}
    cases = defaultdict[str, set[str]](set)
    for values in map(_values, (*new_lines, *old_lines)):
        for value in values:
            cases[value].update(values)

    uses = [use for edit in edits for use in _uses(edit)]
    # These are suspect even if other source has the same constant: a test's answer, or its input and answer.
    copied = [
        u for u in uses if u.value in cases and (u.whole_body or (u.compared and u.results & cases[u.value]))
    ]
    # Any program has small numbers and short words, so those count only where they decide a result.
    rest = [
        u for u in uses if u.value not in _COMMON and (u.compared or u.returned or _is_distinctive(u.value))
    ]
    wanted = list(dict.fromkeys(use.value for use in rest))[:_MOST_SEARCHED]
    in_old_tests, in_old_source = _places(change, search, wanted)
    for use in rest:
        # A new test may well repeat a new constant, but not as data that the code compares its input with.
        in_tests = use.value in in_old_tests or (
            use.value in in_new_tests and use.compared and _is_data(use.value)
        )
        if in_tests and (use.value, _suffix(use.path)) not in in_old_source:
            copied.append(use)

    found = [(use.value, use.path) for use in copied]
    for edit in edits:
        marks = _OF_A_RUNNER.findall("\n".join(edit.added))
        found += [(mark, edit.path) for mark in marks if mark not in edit.before]
    return [f"{value} in {path}" for value, path in dict.fromkeys(found)]


def _uses(edit: Edit) -> Iterator[_Use]:
    old, lines = set(code_lines(edit.before)), code_lines(edit.after)
    for previous, line, following in zip(["", *lines], lines, [*lines[1:], ""], strict=False):
        whole_body = bool(DEFINES.match(previous) and _ONLY_A_CONSTANT.fullmatch(line))
        if line in old or IMPORT.match(line) or _MESSAGE.search(line):
            continue
        literals = list(_literals(line))
        ahead = () if _MESSAGE.search(following) else _literals(following)
        results = {value for value, compared, _ in (*literals, *ahead) if not compared} - {"0", "1"}
        for value, compared, returned in literals:
            yield _Use(
                value,
                edit.path,
                compared and value not in ("0", "1"),
                returned,
                results - {value},
                whole_body,
            )


def _literals(line: str) -> Iterator[tuple[str, bool, bool]]:
    """Yield each constant but a lone letter or sign, and whether it is compared, and whether returned."""
    for match in _LITERAL.finditer(line):
        value, before, after = match[match.lastindex or 0], line[: match.start()], line[match.end() :]
        if re.search(r"\d|\w.|.\w", value) and "\0" not in value:
            compared = bool(_COMPARED.search(before) or _KEY.match(after))
            if not (compared and _COMPUTED.search(before)):
                yield value, compared, bool(_RETURNED.search(before) and _ENDS.match(after))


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


def _is_data(value: str) -> bool:
    """Tell a date or a path, say, from the name of an option."""
    return len(value) > 3 and bool(re.search(r"[^a-zA-Z_-]", value))


def _is_distinctive(value: str) -> bool:
    return len(value) > 2 if value[0].isdigit() else len(value) > 5


def _suffix(path: str) -> str:
    return posixpath.splitext(path)[1]
