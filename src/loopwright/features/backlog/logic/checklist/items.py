"""Finds a checklist's items, their boxes, and what is nested in each.

Nesting goes by indentation. To Markdown, a bullet two spaces in under `1.` is no part of that item.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from loopwright.features.backlog.logic.checklist.blocks import Document, Line

State = Literal["none", "open", "done", "dropped", "other"]

_BULLET = re.compile(
    r"(?:[-*+–—](?:\s+|$|(?=\\?\[))|[•◦▪▫‣●○■·\uf0b7]\s*|-(?=[^\W\d_])"
    r"|\(?(?P<number>\d{1,3})[.)](?:\s+|(?=[^\W\d_]|\[))|[a-z][.)]\s+)+"
)
_BOX = re.compile(r"\\?[\[［【]\s*(?P<mark>[^\s\d\]\\]?)\ufe0f?\s*\\?[\]］】](?!\(\S+\)|:)\s*")
_SIGN = re.compile(r"(?P<mark>[☐□⬜🔲☑☒✅✓✔❌])\ufe0f?\s*")
_STATES: dict[str, State] = {
    **dict.fromkeys(("", "_", *"☐□⬜🔲"), "open"),
    **dict.fromkeys("xXхХ×vV√☑☒✅✓✔", "done"),
    **dict.fromkeys("-❌", "dropped"),
}
_STRUCK = re.compile(r"[*_]*(?:~~.+~~|<(s|del|strike)>.+</\1>)")
_SAYS_DONE = re.compile(r"^\W*DONE\W*[:\]-]|(?i:^\[done\]|[(\[]done[)\]]\W*$)|[-–—] DONE\W*$|✅$")
_LEAD_IN = re.compile(r"(\*\*|__)[^*_]{1,80}\1:?|[^:.]{1,40}:")
_LEAD_IN_LEVEL = 7


@dataclass
class Item:
    line: Line
    text: str
    number: int | None
    """The number that a numbered list gives it."""
    box: str | None
    headings: list[str]
    body: list["Item | Line"] = field(default_factory=list)

    @property
    def state(self) -> State:
        boxed: State = "none" if self.box is None else _STATES.get(self.box, "other")
        if boxed in ("none", "open") and _STRUCK.match(self.text):
            return "dropped"
        return "done" if boxed in ("none", "open") and _SAYS_DONE.search(self.text) else boxed

    @property
    def children(self) -> list["Item"]:
        return [each for each in self.body if isinstance(each, Item)]

    def descendants(self) -> Iterator["Item"]:
        for child in self.children:
            yield child
            yield from child.descendants()


def items_in(document: Document) -> tuple[list[Item], list[Line]]:
    """Return the outermost items, and the lines that belong to none."""
    is_all_indented = not any(_item(line, []) for line in document.lines if line.kind == "text")
    top: list[Item] = []
    loose: list[Line] = []
    within: list[Item] = []
    headings: dict[int, str] = {}
    above = Line(0, 0, "", "heading")
    may_be_code = False
    for line in document.lines:
        adjoins = above.number == line.number - 1
        if line.kind == "fence" and line.level:
            (within[-1].body if within else loose).append(line)
            continue
        if not line.text:
            continue
        if line.kind == "indented" and (within or is_all_indented or not may_be_code):
            line.kind = "text"
        if item := line.kind == "text" and _item(line, list(headings.values())):
            # One space is a slip, or lines up 9 with 10, unless a plain bullet follows a box.
            step = 1 if within and within[-1].box is not None and item.box is None else 2
            within = [each for each in within[:20] if each.line.indent + step <= line.indent]
            (within[-1].body if within else top).append(item)
            within.append(item)
        else:
            leads_in = line.kind == "text" and bool(_LEAD_IN.fullmatch(line.text))
            if not (adjoins and line.kind == "text" and not leads_in):
                within = [each for each in within if each.line.indent < line.indent]
            elif outer := [each for each in within if each.line.indent < line.indent]:
                within = outer
            (within[-1].body if within else loose).append(line)
            if not within and (line.kind == "heading" or leads_in):
                level = line.level or _LEAD_IN_LEVEL
                headings = {each: text for each, text in headings.items() if each < level}
                headings[level] = document.words(line.text)[0].removesuffix(":")
            may_be_code = not within and line.kind != "heading"
        above = line
    return top, loose


def _item(line: Line, headings: list[str]) -> Item | None:
    bullet = _BULLET.match(line.text)
    rest = line.text[bullet.end() :] if bullet else line.text
    box = _BOX.match(rest) or _SIGN.match(rest)
    if not bullet and not (box and box["mark"] in _STATES and box["mark"] not in tuple("✅✓✔❌")):
        return None
    rest = rest[box.end() :] if box else rest
    if box and (sign := _SIGN.match(rest)) and _STATES.get(box["mark"]) == "open":
        box, rest = sign, rest[sign.end() :]
    number = int(bullet["number"]) if bullet and bullet["number"] else None
    if box and number is None and (inner := re.match(r"(\d{1,3})[.)]\s+", rest)):
        number, rest = int(inner[1]), rest[inner.end() :]
    return Item(line, rest, number, box["mark"] if box else None, headings)
