"""Text for Temporal's UI, which reads summaries and details as Markdown."""

import json
import re
from collections.abc import Callable

from loopwright.domain.text import one_line

_SUMMARY_BYTES = 360  # Temporal allows 400, the payload's envelope included
_PIECE = re.compile(r"`[^`\s][^`]*(?<![\s\\])`[.,:;?]?(?!\S)|\S+")
_HARMLESS = re.compile(r"""[("']?[^\W_]+(?:[-'’,][^\W_]+)*[)"']?[.,:;?!…]?|`[^`]+`[.,:;?]?|[·→…]""")


def literal(text: str, width: int = 100) -> str:
    """One line that cannot become a link, an image or HTML: each word that might is set as code."""
    return _PIECE.sub(
        lambda piece: piece[0] if _HARMLESS.fullmatch(piece[0]) else code(piece[0]), one_line(text, width)
    )


def code(line: str) -> str:
    ticks = max(map(len, re.findall("`+", line)), default=0)
    fence, gap = "`" * (ticks + 1), " " if ticks or line.endswith("\\") else ""
    return f"{fence}{gap}{line}{gap}{fence}"


def step_summary(text: str) -> str:
    """For an activity or a timer, which the UI shows as plain text."""
    return _fitted(text, one_line)


def workflow_summary(text: str) -> str:
    return _fitted(text, literal)


def _fitted(text: str, shape: Callable[[str, int], str]) -> str:
    width = 120
    while len(json.dumps(line := shape(text, width), ensure_ascii=False).encode()) > _SUMMARY_BYTES:
        width -= 10
    return line
