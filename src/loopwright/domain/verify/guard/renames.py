"""Tells a test that was renamed or moved from one that was dropped while others were added."""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from loopwright.domain.common.text import spaced_tokens
from loopwright.domain.verify.guard.change import Edit
from loopwright.domain.verify.guard.files import words_of

_MOST_COMPARED = 200


class Definition(NamedTuple):
    decorators: str
    body: list[str]


def carried_on(lost: list[str], gained: list[str], edits: list[Edit]) -> list[str]:
    """Return the lost tests that live on in gained ones, which have their lines, or their name and values."""
    names = set(map(_name, gained))
    before, after = "\n".join(edit.before for edit in edits), "\n".join(edit.after for edit in edits)
    keeps_its_words = functools.cache(lambda name: _keeps_its_words(name, before, after))
    moved = {name for name in names & set(map(_name, lost)) if keeps_its_words(_function(name))}
    rest = [test for test in lost if _name(test) not in moved][:_MOST_COMPARED]
    functions = list(dict.fromkeys(map(_function, gained)))[:_MOST_COMPARED]
    successors = [each for name in functions for each in definitions(name, after)]
    bodies = "\n".join(spaced_tokens(" ".join(each.body)) for each in successors)
    # A parametrised test keeps its values in a decorator, apart from the lines that use them.
    tables = [words_of(" ".join((each.decorators, *each.body))) for each in successors if each.decorators]

    def lives_on(name: str) -> bool:
        """One test may have been split, so each line can be in another successor."""
        lines = [line for each in definitions(name, before) for line in each.body if words_of(line)]
        kept = (
            spaced_tokens(line) in bodies or any(words_of(line) <= words for words in tables)
            for line in lines
        )
        return bool(lines) and all(kept)

    return [test for test in lost if _name(test) in moved] + [t for t in rest if lives_on(_function(t))]


def _keeps_its_words(name: str, before: str, after: str) -> bool:
    """Tell whether the tests of this name still use the same names and values, in any style of assertion."""
    old, new = (
        words_of(" ".join(line for each in definitions(name, text) for line in (each.decorators, *each.body)))
        for text in (before, after)
    )
    return not any(word not in new and not re.match(r"self$|assert|expect$|to[A-Z]", word) for word in old)


def _name(test: str) -> str:
    return test.rpartition("::")[2]


def _function(test: str) -> str:
    """Drop a test's parameters."""
    return re.sub(r"\[.*\]$", "", _name(test))


def definitions(name: str, text: str) -> Iterator[Definition]:
    """Find the tests of this name in the text of their files."""
    name = re.escape(name)
    opening = rf"""\b(?:def|fn|func|function) +{name}\([^)]*\)|\(\s*['"`]{name}['"`]\s*,"""
    for found in re.finditer(opening, text):
        start = text.rfind("\n", 0, found.start()) + 1
        above = re.split(r"\n\s*\n", f"{text[max(start - 5000, 0) : start]}.")[-1][:-1]
        indent, (rest, *later) = (
            _indent(text[start : found.end()]),
            text[found.end() : start + 20_000].split("\n"),
        )
        length = next(
            (at for at, line in enumerate(later) if line.strip() and _indent(line) <= indent), len(later)
        )
        yield Definition(above if above.lstrip().startswith("@") else "", [rest, *later[:length]])


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
