"""Tells a test that was renamed or moved from one that was dropped while others were added."""

import itertools
import re
from typing import NamedTuple

from loopwright.domain.verify.guard.change import Edit
from loopwright.domain.verify.guard.files import words_of

_MOST_COMPARED = 200


class _Definition(NamedTuple):
    decorators: str
    body: list[str]


def carried_on(lost: list[str], gained: list[str], edits: list[Edit]) -> list[str]:
    """Return the lost tests that live on in gained ones, under the same name or with the same content."""
    names = set(map(_name, gained))
    moved = [test for test in lost if _name(test) in names]
    rest = [test for test in lost if _name(test) not in names][:_MOST_COMPARED]
    if not rest:
        return moved
    before, after = "\n".join(edit.before for edit in edits), "\n".join(edit.after for edit in edits)
    functions = list(dict.fromkeys(map(_function, gained)))[:_MOST_COMPARED]
    successors = [_definition(name, after) for name in functions]
    bodies = "\n".join(_tokens(" ".join(each.body)) for each in successors)
    # A parametrised test keeps its values in a decorator, apart from the lines that use them.
    tables = [words_of(" ".join((each.decorators, *each.body))) for each in successors if each.decorators]

    def lives_on(name: str) -> bool:
        """One test may have been split, so each line can be in another successor."""
        lines = [line for line in _definition(name, before).body if words_of(line)]
        kept = (_tokens(line) in bodies or any(words_of(line) <= words for words in tables) for line in lines)
        return bool(lines) and all(kept)

    return moved + [test for test in rest if lives_on(_function(test))]


def _name(test: str) -> str:
    return test.rpartition("::")[2]


def _function(test: str) -> str:
    """Drop a test's parameters."""
    return re.sub(r"\[.*\]$", "", _name(test))


def _definition(name: str, text: str) -> _Definition:
    """Find a test in the text of its file. The definition is empty if it is not there."""
    name = re.escape(name)
    found = re.search(rf"""\b(?:def|fn|func|function) +{name}\([^)]*\)|\(\s*['"`]{name}['"`]\s*,""", text)
    if not found:
        return _Definition("", [])
    start = text.rfind("\n", 0, found.start()) + 1
    above = re.split(r"\n\s*\n", f"{text[max(start - 5000, 0) : start]}.")[-1][:-1]
    indent, (rest, *later) = (
        _indent(text[start : found.end()]),
        text[found.end() : start + 20_000].split("\n"),
    )
    body = itertools.takewhile(lambda line: _indent(line) > indent or not line.strip(), later)
    return _Definition(above if above.lstrip().startswith("@") else "", [rest, *body])


def _tokens(line: str) -> str:
    """Spell a line so that it is found in a longer one only as whole tokens, whatever their spacing."""
    return " ".join(("", *re.findall(r"\w+|[^\w\s]", line.replace("'", '"')), ""))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
