"""Turns the lines of a diff into HTML, with the syntax coloured and the changed words marked."""

import functools
import html
import re
import unicodedata
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate, groupby, pairwise
from typing import Any, NamedTuple

from pygments.lexers import find_lexer_class_for_filename
from pygments.token import Comment, Generic, Keyword, Literal, Name, Operator, String

_CLASSES = {
    Comment: "c",
    Comment.Preproc: "k",
    Keyword: "k",
    Keyword.Constant: "n",
    Keyword.Type: "t",
    Operator.Word: "k",
    String: "s",
    Literal.Number: "n",
    Literal.Date: "n",
    Name.Attribute: "n",
    Name.Builtin: "t",
    Name.Class: "t",
    Name.Constant: "n",
    Name.Decorator: "f",
    Name.Exception: "t",
    Name.Function: "f",
    Name.Tag: "f",
    Generic.Heading: "f",
    Generic.Subheading: "f",
}
_WORD = re.compile(r"\w+|\s+|.", re.DOTALL)
_UNUSUAL = re.compile(r"[^\t -~]")
_ALIKE, _CANDIDATES, _LINES_AFTER = 0.5, 6, 50

Range = tuple[int, int]
Colours = list[tuple[int, str]]
"""The length and the class of each token of a line."""


class Line(NamedTuple):
    kind: str
    text: str
    new: int | None


def colours(path: str, lines: Sequence[Line], source: str | None = None) -> dict[int, Colours]:
    """Lex each side of each hunk as one text, since a string or a comment can span lines.

    A hunk can also begin inside one. Only the file's new `source` tells that.
    """
    if not (kind := find_lexer_class_for_filename(path.rpartition("/")[2])):
        return {}
    lexer, found = kind(stripnl=False), dict[int, Colours]()
    for hunk in _hunks(lines, source):
        for side in ("removed", "added") if any(line.kind == "removed" for _, line in hunk) else ("added",):
            own = [(number, line.text) for number, line in hunk if line.kind in ("same", side)]
            # A lexer drops a byte order mark, and takes a lone carriage return for a new line.
            text = re.sub("[\r\ufeff]", " ", "".join(f"{text}\n" for _, text in own))
            found |= dict(zip((number for number, _ in own), _by_line(lexer.get_tokens(text)), strict=False))
    return found


def changed_words(lines: Sequence[Line]) -> dict[int, list[Range]]:
    """Pair each removed line with the added line that replaces it, if any, and find where they differ."""
    found: dict[int, list[Range]] = {}
    for _, group in groupby(enumerate(lines), key=lambda each: each[1].kind in ("same", "hunk")):
        block = list(group)
        added = [(number, _WORD.findall(line.text)) for number, line in block if line.kind == "added"]
        for number, line in block:
            if line.kind == "removed" and added:
                before = _WORD.findall(line.text)
                compared = [_compare(before, after) for _, after in added[:_CANDIDATES]]
                best = max(range(len(compared)), key=lambda n: compared[n][0])
                if compared[best][0] >= _ALIKE:
                    _, found[number], found[added[best][0]] = compared[best]
                    added = added[best + 1 :]
    return found


def as_html(text: str, tokens: Colours, changed: Sequence[Range] = ()) -> str:
    classes = [name for length, name in tokens for _ in range(length)] + [""] * len(text)
    edges = [0, *(edge for each in changed for edge in each), len(text)]
    parts = []
    for number, (start, end) in enumerate(pairwise(edges)):
        part = ""
        for name, run in groupby(classes[start:end]):
            piece = visible(text[start : (start := start + len(list(run)))])
            part += f'<span class="{name}">{piece}</span>' if name else piece
        parts.append(f"<mark>{part}</mark>" if number % 2 else part)
    return "".join(parts)


def visible(text: str) -> str:
    """Escape text, and name each character that would hide itself or reorder its neighbours."""

    def named(match: re.Match[str]) -> str:
        if unicodedata.category(match[0]) not in ("Cc", "Cf", "Cs", "Zl", "Zp"):
            return match[0]
        return f'<span class="unseen">U+{ord(match[0]):04X}</span>'

    return _UNUSUAL.sub(named, html.escape(text, quote=False))


def _hunks(lines: Sequence[Line], source: str | None) -> list[list[tuple[int, Line]]]:
    """Group the lines, each with its place. The lines that `source` fills in have the place -1."""
    if source is None:
        groups = groupby(enumerate(lines), key=lambda each: each[1].kind == "hunk")
        return [list(group) for is_header, group in groups if not is_header]
    around = [(-1, Line("same", text, None)) for text in source.split("\n")]
    whole: list[tuple[int, Line]] = []
    done = 0
    for number, line in enumerate(lines):
        if line.new:
            whole += around[done : line.new - 1]
            done = line.new
        whole.append((number, line))
    return [whole + around[done : done + _LINES_AFTER]]


def _by_line(tokens: Iterator[tuple[Any, str]]) -> list[Colours]:
    lines: list[Colours] = [[]]
    for token, text in tokens:
        first, *rest = ((len(part), _class_of(token)) for part in text.split("\n"))
        lines[-1].append(first)
        lines += ([each] for each in rest)
    return lines


@functools.cache
def _class_of(token: Any) -> str:
    return next((_CLASSES[each] for each in reversed(token.split()) if each in _CLASSES), "")


def _compare(before: list[str], after: list[str]) -> tuple[float, list[Range], list[Range]]:
    """Return how alike two lines are, not counting spaces, and the ranges of each that differ."""
    steps = SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    kept = sum(len(word.strip()) for tag, i, j, _, _ in steps if tag == "equal" for word in before[i:j])
    total = sum(len(word.strip()) for word in (*before, *after))
    changes = [step for step in steps if step[0] != "equal"]
    old, new = (
        _ranges(before, [each[1:3] for each in changes]),
        _ranges(after, [each[3:] for each in changes]),
    )
    return 2 * kept / total if total else 1, old, new


def _ranges(words: list[str], changes: list[Range]) -> list[Range]:
    """Turn ranges of words into ranges of characters, and join those that only a space divides."""
    text, offsets = "".join(words), [0, *accumulate(map(len, words))]
    found: list[Range] = []
    for start, end in ((offsets[i], offsets[j]) for i, j in changes if i < j):
        joins = found and not text[found[-1][1] : start].strip()
        found.append((found.pop()[0] if joins else start, end))
    return found
