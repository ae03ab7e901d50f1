"""Text for Temporal's UI, which reads summaries and details as Markdown."""

import json
import re
from collections.abc import Callable, Iterable, Sequence

from loopwright.domain.common.text import one_line, printable

_SUMMARY_BYTES = 360  # Temporal allows 400, including the payload's envelope.
_PIECE = re.compile(r"`[^`\s][^`]*(?<![\s\\])`[.,:;?]?(?!\S)|\S+")
_HARMLESS = re.compile(r"""[("']?[^\W_]+(?:[-'’,][^\W_]+)*[)"']?[.,:;?!…]?|`[^`]+`[.,:;?]?|[·→…]""")

MOST_ROWS = 30


def literal(text: str, width: int = 100) -> str:
    """Return one line that cannot become a link, an image or HTML. Each word that might is set as code."""
    line = one_line(text, width)
    return _PIECE.sub(lambda piece: piece[0] if _HARMLESS.fullmatch(piece[0]) else code(piece[0]), line)


def code(line: str) -> str:
    ticks = max(map(len, re.findall("`+", line)), default=0)
    fence, gap = "`" * (ticks + 1), " " if ticks or line.endswith("\\") else ""
    return f"{fence}{gap}{line}{gap}{fence}"


def step_summary(text: str) -> str:
    """Summarise an activity or a timer, which the UI shows as plain text."""
    return _fitted(text, one_line)


def workflow_summary(text: str) -> str:
    return _fitted(text, literal)


def _fitted(text: str, shape: Callable[[str, int], str]) -> str:
    width = 120
    while len(json.dumps(line := shape(text, width), ensure_ascii=False).encode()) > _SUMMARY_BYTES:
        width -= 10
    return line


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
    """Pass untrusted text through `cell` first."""
    lines = [f"| {' | '.join(map(str, row))} |" for row in (headings, ["---"] * len(headings), *rows[:most])]
    return "\n".join(lines) + _rest(len(rows) - most)


def bullets(texts: Sequence[str]) -> str:
    return "\n".join(f"- {span(text, 300)}" for text in texts[:MOST_ROWS]) + _rest(len(texts) - MOST_ROWS)


def _rest(count: int) -> str:
    return f"\n\nAnd {count:,} more." if count > 0 else ""
