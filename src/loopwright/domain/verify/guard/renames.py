"""Tells a test that was renamed or moved from one that was dropped while others were added."""

import itertools
import re

from loopwright.domain.verify.guard.change import Edit
from loopwright.domain.verify.guard.files import words_of

_MOST_COMPARED = 200


def carried_on(lost: list[str], gained: list[str], edits: list[Edit]) -> list[str]:
    """Return the lost tests that live on in gained ones, under the same name or with the same content."""
    names = set(map(_name, gained))
    moved = [test for test in lost if _name(test) in names]
    rest = [test for test in lost if _name(test) not in names][:_MOST_COMPARED]
    if not rest:
        return moved
    before, after = "\n".join(edit.before for edit in edits), "\n".join(edit.after for edit in edits)
    functions = list(dict.fromkeys(map(_function, gained)))[:_MOST_COMPARED]
    successors = [words_of("\n".join(_definition(name, after))) for name in functions]

    def lives_on(name: str) -> bool:
        """One test may have been split, so each line can be in another successor."""
        lines = [words_of(line) - words_of(name) for line in _definition(name, before)]
        return bool(lines) and all(any(line <= words for words in successors) for line in lines)

    return moved + [test for test in rest if lives_on(_function(test))]


def _name(test: str) -> str:
    return test.rpartition("::")[2]


def _function(test: str) -> str:
    """Drop a test's parameters."""
    return re.sub(r"\[.*\]$", "", _name(test))


def _definition(name: str, text: str) -> list[str]:
    """Return the lines that define a test, with its decorators, or none if it cannot be found."""
    name = re.escape(name)
    found = re.search(rf"""\b(?:def|fn|func|function) +{name}\b|\(\s*['"`]{name}['"`]\s*,""", text)
    if not found:
        return []
    start = text.rfind("\n", 0, found.start()) + 1
    above = re.split(r"\n\s*\n", f"{text[max(start - 5000, 0) : start]}.")[-1][:-1]
    first, *later = text[start : start + 20_000].splitlines()
    # A closing bracket can end a long signature, so the body may go on after it.
    body = itertools.takewhile(lambda line: _indent(line) > _indent(first) or not words_of(line), later)
    return [*(above.splitlines() if above.lstrip().startswith("@") else ()), first, *body]


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
