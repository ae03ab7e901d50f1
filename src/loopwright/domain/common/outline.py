"""Markdown or plain text as a flat list of blocks.

CommonMark would lose what people paste: `•` bullets, lists indented by tabs, `Step 1:` lines.
"""

import re
from dataclasses import dataclass, field
from typing import Literal

from loopwright.domain.verify.rubrics.commands import MARKER

_FENCE = re.compile(r"\s*(`{3,}(?=[^`]*$)|~{3,})")
_HEADING = re.compile(r"(#{1,6})(?:\s+|(?=[^\W\d_]))(.*)")
_RULE = re.compile(r"([-*_=])(?: *\1){2,}")
_BULLET = re.compile(
    r"(?:[-*+–—]\s+|[•◦▪▫‣●○■·\uf0b7]\s*|-(?=[^\W\d_]|\[)|\(?\d{1,3}[.)](?:\s+|(?=[^\W\d_]))"
    r"|\d{1,2}(?:\.\d{1,2})+\.\s+|\(?[a-zA-Z]\)\s+|[a-z]\.\s+)"
)
_CHECKBOX = re.compile(r"(?:\[[\sxX✓✔~-]?\](?!\()|[☐☑☒✅✓✔□]\ufe0f?)\s*")
STEP = re.compile(r"[*_]{0,2}step\s*\d+[*_]{0,2}\s*[:.)–—-](?:\*\*|__)?\s*", re.I)
LABEL = re.compile(r"[*_]{0,2}(check|measure|measured via|run)[*_]{0,2}\s*:(?:\*\*|__)?\s*", re.I)
_TABLE_RULE = re.compile(r"(?=.*\|)(?=.*-)[|:\s-]+")
_COMMENTS = re.compile(r"(?:<!--(?:(?!<!--|-->).)*-->\s*)+")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_REFERENCE = re.compile(r"\[(?!(?:run|check|command|cmd)\])[^\]]+\]:\s+\S+$", re.I)


@dataclass
class MarkdownBlock:
    kind: Literal["heading", "item", "row", "prose", "code", "comment"]
    line: int
    lines: list[str]
    depth: int = 0
    """This is a heading's level, or the indent of any other block."""
    checkbox: bool = False
    header: list[str] = field(default_factory=list)
    closed: bool = True
    """False for a fence or a comment that does not end where its author can have meant it to."""

    @property
    def text(self) -> str:
        return " ".join(self.lines)


def outline(text: str, first_line: int = 1, comments: bool = False) -> list[MarkdownBlock]:
    """Quotations and rules are dropped, and comments unless asked for; fenced code is one block."""
    lines = _COLOUR.sub("", text).split("\n")
    blocks: list[MarkdownBlock] = []
    header: list[str] = []
    adjoining = False
    n = 0
    while n < len(lines):
        raw, number = lines[n], n + first_line
        line, n = raw.strip(), n + 1
        following = lines[n].strip() if n < len(lines) else ""
        indent = len(raw[: len(raw) - len(raw.lstrip())].expandtabs(4))
        last = blocks[-1] if blocks and adjoining else None
        adjoining = False
        header = header if "|" in line else []
        if fence := _FENCE.match(raw):
            end = next((m for m in range(n, len(lines)) if _closes(lines[m], fence[1])), len(lines))
            code = [each.strip() for each in lines[n:end]]
            closed = _fences_in(lines[n : end + 1], fence[1]) == [fence[1]] and end < len(lines)
            blocks.append(MarkdownBlock("code", number, code, indent, closed=closed))
            n = end + 1
        elif last and _wraps_command(last, line, indent):
            last.lines.append(line)
            adjoining = True
        elif line.startswith("<!--"):
            end = next((m + 1 for m in range(n - 1, len(lines)) if "-->" in lines[m]), len(lines))
            if comments:
                said = [each.strip() for each in lines[n - 1 : end]]
                closed = bool(_COMMENTS.fullmatch(" ".join(said)))
                blocks.append(MarkdownBlock("comment", number, said, indent, closed=closed))
            n = end
        elif _RULE.fullmatch(line):
            if last and last.kind == "prose" and len(last.lines) == 1 and line[0] in "=-":
                last.kind, last.depth = "heading", 1 if line[0] == "=" else 2
        elif not line or _REFERENCE.match(line) or (line[0] == ">" and not _is_nested(last, indent)):
            continue
        elif heading := _HEADING.match(line):
            title = heading[2].rstrip("#") if heading[2].endswith(" " + heading[1]) else heading[2]
            blocks.append(MarkdownBlock("heading", number, [title.strip()], len(heading[1])))
        elif "|" in line and _TABLE_RULE.fullmatch(following):
            header, n = _cells(line), n + 1
        elif header or (line[0] == line[-1] == "|"):
            blocks.append(MarkdownBlock("row", number, _cells(line), indent, header=header))
        elif item := _item(line, number, indent):
            blocks.append(item)
            adjoining = True
        else:
            if last and _continues(last, line, indent, following):
                last.lines.append(line)
            else:
                blocks.append(MarkdownBlock("prose", number, [line], indent))
            adjoining = True
    return blocks


def _closes(line: str, fence: str) -> bool:
    return line.strip().startswith(fence) and not line.strip().strip(fence[0])


def _fences_in(lines: list[str], fence: str) -> list[str]:
    """One that is longer than `fence`, or names a language, was meant to open the next block."""
    return [line.strip() for line in lines if line.strip().startswith(fence) and _FENCE.match(line)]


def _is_nested(last: MarkdownBlock | None, indent: int) -> bool:
    return last is not None and last.kind == "item" and indent > last.depth


def _wraps_command(last: MarkdownBlock, line: str, indent: int) -> bool:
    """The next line of a command can look like a bullet, as `-q)` does."""
    recent = " ".join(last.lines[-20:])
    if not (line and MARKER.search(recent)) or line.startswith(("- ", "* ", "• ")):
        return False
    closes_more = line.count(")") > line.count("(") and recent.count("(") > recent.count(")")
    return recent.endswith("\\") or (_is_nested(last, indent) and closes_more)


def _item(line: str, number: int, indent: int) -> MarkdownBlock | None:
    rest = line
    if bullet := _BULLET.match(rest + " "):
        rest = rest[bullet.end() :]
    if box := _CHECKBOX.match(rest):
        rest = rest[box.end() :]
    if step := STEP.match(rest):
        rest = rest[step.end() :]
        # Bullets under a step belong to it, indented or not.
        indent -= not bullet
    return MarkdownBlock("item", number, [rest], indent, bool(box)) if bullet or box or step else None


def _continues(last: MarkdownBlock, line: str, indent: int, following: str) -> bool:
    """Tell whether a line with no bullet continues the block just above it."""
    staged = any(part.lower().lstrip("*_").startswith("staged") for part in (line, last.lines[0]))
    if LABEL.match(line) or staged:
        return _is_nested(last, indent) and not LABEL.match(line)
    if _is_nested(last, indent):
        return True
    if _RULE.fullmatch(following) and following[0] == "=":
        return False
    starts_anew = not line[0].islower() or len(line.split()) <= 3
    opens_list = line.rstrip("*_").endswith(":") or line[:2] == line[-2:] == "**"
    if opens_list and starts_anew and (not following or _item(following, 0, 0)):
        return False
    # Lines that each carry a command are separate criteria, even with no bullets.
    return not (last.kind == "prose" and last.lines[-1].rstrip(".").endswith(")"))


def _cells(line: str) -> list[str]:
    """Split at bars, except escaped ones and those in code spans or a command's brackets."""
    cells = [""]
    parts = r"\\\||`[^`]*`|\((?:run|measured via):(?:(?!\)\s*(?:\||$)).){0,2000}\)|."
    for part in re.findall(parts, line.removeprefix("|"), re.I):
        if part == "|":
            cells.append("")
        else:
            cells[-1] += part.replace("\\|", "|")
    return [cell.strip() for cell in (cells if cells[-1].strip() else cells[:-1])]
