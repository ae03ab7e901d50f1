"""Markdown in which others' text stays text: GitHub renders no HTML, link or mention inside code."""

import re
from collections.abc import Iterable, Sequence

from loopwright.domain.markup import code
from loopwright.domain.text import one_line, printable

MOST_ROWS = 30


def span(text: str, width: int = 500) -> str:
    return code(line) if (line := one_line(text, width)) else ""


def cell(text: str, width: int = 120) -> str:
    """Renderers disagree about an escaped bar after a backslash, so a cell holds no bar."""
    return span(text.replace("|", "¦"), width)


def fence(text: str) -> str:
    text = printable(text)
    ticks = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{ticks}text\n{text}\n{ticks}"


def table(headings: Sequence[str], rows: Sequence[Iterable[object]], most: int = MOST_ROWS) -> str:
    """Others' text must have been through `cell`."""
    lines = [f"| {' | '.join(map(str, row))} |" for row in (headings, ["---"] * len(headings), *rows[:most])]
    return "\n".join(lines) + _rest(len(rows) - most)


def bullets(texts: Sequence[str]) -> str:
    return "\n".join(f"- {span(text, 300)}" for text in texts[:MOST_ROWS]) + _rest(len(texts) - MOST_ROWS)


def _rest(count: int) -> str:
    return f"\n\nAnd {count:,} more." if count > 0 else ""
