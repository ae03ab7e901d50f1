"""The markers that git leaves in a file after a conflict."""

import re

from loopwright.domain.common.outline import outline
from loopwright.features.memory.logic.layout import split_lines

UNRESOLVED = "This is a marker of a merge conflict. Keep the lines that are right, and delete the markers."

_MARKER = re.compile(r"\ufeff?(?:(?P<edge><{7,}|\|{7,}|>{7,})(?:[ \t][^\r\n]*)?|={7,}[ \t]*)\s*")
_USUAL_SIZE = 7


def first_conflict(text: str) -> int:
    """Return the line of the first marker, or 0. A row of `=` alone is a heading's underline."""
    if not re.search(r"<{7}|\|{7}|>{7}", text):
        return 0
    lines = split_lines(text)
    blocks = outline("\n".join(line.rstrip().lstrip("\ufeff") for line in lines))
    fences = (block for block in blocks if block.kind == "code" and block.closed)
    fenced = {block.line + n for block in fences for n in range(1, len(block.lines) + 1)}
    matches = ((n, _MARKER.fullmatch(line)) for n, line in enumerate(lines, 1) if n not in fenced)
    edges = [(n, match["edge"]) for n, match in matches if match and match["edge"]]
    seen = {edge for _, edge in edges}
    # A longer row is more often an ornament, so it counts only as one of a pair.
    paired = (
        n for n, edge in edges if len(edge) == _USUAL_SIZE or {"<" * len(edge), ">" * len(edge)} <= seen
    )
    return next(paired, 0)


def without_markers(text: str) -> str:
    """Keep both sides of each conflict. The markers and diff3's ancestor become blank lines."""
    if not first_conflict(text):
        return text
    # A conflict can split a fence, so from here on no fence is trusted.
    lines, opened, ancestor = split_lines(text), False, 0
    for n, line in enumerate(lines):
        sign = line.lstrip("\ufeff")[0] if _MARKER.fullmatch(line) else ""
        if sign and (sign != "=" or opened):
            first = ancestor if sign == "=" and ancestor else n
            lines[first : n + 1] = ["\n"] * (n + 1 - first)
            opened, ancestor = sign in "<|", n if sign == "|" else 0
    return "".join(lines)
