"""Finds the fences and comments that hide more than their author can have meant."""

import re

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.outline import MarkdownBlock, outline

_DELIMITER = re.compile(r"^(?:`{3,}|~{3,}).*|<!--(?:.*?-->)?|^[^<]*-->")


def left_open(blocks: list[MarkdownBlock]) -> list[MarkdownBlock]:
    """Return the blocks that are not closed, or may have been closed by another block's fence."""
    # If one closing fence is missing, the later ones pair up wrongly, and only the last looks open.
    last = max((block.line for block in blocks if block.kind == "code" and not block.closed), default=0)
    return [block for block in blocks if not block.closed or (block.kind == "code" and block.line < last)]


def revealed(block: MarkdownBlock) -> list[MarkdownBlock]:
    """Read what a fence or a comment holds as if it stood outside."""
    text = "\n".join(_DELIMITER.sub("", line) for line in block.lines)
    return outline(text, first_line=block.line + (block.kind == "code"))


def never_closed(block: MarkdownBlock) -> LoopwrightError:
    if block.kind == "code":
        what, advice = "code fence", "End the code with a line that has only the same fence."
    else:
        what, advice = "comment", "End it with `-->`, and put nothing after that on the line."
    return LoopwrightError(f"Line {block.line}: the {what} that opens here hides what follows. {advice}")
