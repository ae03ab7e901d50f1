"""Sorts a checklist's lines into headings, code, quotations and text, and removes what is hidden."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from markdown_it import MarkdownIt

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.frontmatter import split_front_matter
from loopwright.features.publishing.logic.prose import visible

Kind = Literal["text", "heading", "rule", "fence", "indented", "quotation"]

OPEN_BOX = re.compile(r"(?:^|[-*+|>#]|\d[.)])\s*\[\s{1,3}\](?![(\[])|^\s*[-*+]\s*\[\]\s|☐")

_WITH_COMMENTS = MarkdownIt().disable(["code", "inline"])
_STRICT = MarkdownIt("commonmark", {"html": False}).disable("inline")
_LENIENT = MarkdownIt("commonmark", {"html": False}).disable(["code", "inline"])
_INLINE = MarkdownIt("commonmark", {"html": False}).disable(["escape", "autolink"])
_KINDS: dict[str, Kind] = {"fence": "fence", "blockquote_open": "quotation", "hr": "rule"}
_COMMENT = re.compile(r"(?<!`)(`+)[^`\n][^\n]{0,500}?(?<!`)\1(?!`)|`[^`\n]`|(?P<comment><!--(?s:.*?)-->)")
_WRAPPER = re.compile(r"^\s*(?:</?(?:details|div|p|br)\b[^>]*>\s*)+", re.I)
_SUMMARY = re.compile(r"<summary>(.*)</summary>", re.I)
_TIGHT_HEADING = re.compile(r"^#{1,6}(?=[^\W\d_])")
_MARGIN = re.compile(r"\s*")


@dataclass
class Line:
    number: int
    indent: int
    text: str
    """This has no margin. A heading's has no marks either."""
    kind: Kind = "text"
    level: int = 0
    """A heading's level. In a fence, the count of its lines above this one."""


@dataclass
class Document:
    lines: list[Line]
    hidden: dict[int, str]
    """The lines with an open box that were removed, each with what it lay in."""
    references: dict[str, Any]

    def words(self, markdown: str) -> tuple[str, list[str]]:
        """Return a line without its bold and its links' markup, and the addresses of those links."""
        text, links = "", []
        for token in _INLINE.parseInline(markdown, {"references": self.references})[0].children or []:
            if address := token.attrs.get("href") or token.attrs.get("src"):
                links.append(str(address))
            if token.type == "code_inline":
                gap = " " if len(token.markup) > 1 else ""
                text += f"{token.markup}{gap}{token.content}{gap}{token.markup}"
            else:  # Other emphasis stays, since it is more often a name such as __init__ or a glob.
                text += token.content + ("" if token.markup == "**" else token.markup)
        return " ".join(text.split()), links


def read_document(text: str) -> Document:
    written = visible(re.sub("[\u200b\u2060\ufeff]", "", text)).split("\n")
    written = [_MARGIN.sub(lambda margin: " " * len(margin[0].expandtabs(4)), each, 1) for each in written]
    front = len(written) - len(split_front_matter("\n".join(written)).body.split("\n"))
    shown = _without_comments([""] * front + written[front:])
    hidden = {
        place + 1: "the front matter" if place < front else "a comment"
        for place, line in enumerate(written)
        if OPEN_BOX.search(line) and not OPEN_BOX.search(shown[place])
    }
    lines = [Line(n, len(each) - len(each.lstrip()), each.strip()) for n, each in enumerate(shown, 1)]
    found: dict[str, Any] = {}
    source = "\n".join(_TIGHT_HEADING.sub(r"\g<0> ", each) for each in shown) + "\n"
    for token in _STRICT.parse(source):
        if token.type == "code_block" and token.map and not token.level:
            for line in lines[slice(*token.map)]:
                line.kind = "indented"
    tokens = _LENIENT.parse(source, found)
    for place, token in enumerate(tokens):
        block = lines[slice(*token.map)] if token.map else []
        if not block or block[0].kind == "quotation":
            continue
        if token.type == "heading_open" and not token.level:
            _mark_heading(block, int(token.tag[1]), tokens[place + 1].content)
        elif token.type in _KINDS and (token.type == "fence" or block[0].text.startswith(token.markup[0])):
            if token.type == "fence" and token.content.count("\n") == len(block) - 1:
                _refuse_if_it_hides(block[0].number, "code block", [line.text for line in block[1:]])
            for count, line in enumerate(block):
                if count or line.text.startswith(token.markup[0]):  # A fence may open on an item's line.
                    line.kind, line.level = _KINDS[token.type], count
    for line in (line for line in lines if line.kind == "text"):
        line.text = _SUMMARY.sub(
            lambda it: f"**{re.sub('<[^>]*>', '', it[1])}**", _WRAPPER.sub("", line.text)
        )
    return Document(lines, hidden, found.get("references", {}))


def _mark_heading(block: list[Line], level: int, text: str) -> None:
    """Sloppy items above a rule are a heading to Markdown, but not to their author."""
    if len(block) > 1:
        block[-1].kind = "rule"
    if len(block) == 1 or (len(block) == 2 and not re.match(r"[-*+•☐]?\[|[-•☐]", text)):
        block[0].kind, block[0].level, block[0].text = "heading", level, text


def _without_comments(lines: list[str]) -> list[str]:
    fenced: set[int] = set()
    for token in _WITH_COMMENTS.parse("\n".join(lines)):
        if token.map and token.type == "fence":
            fenced.update(range(*token.map))
        elif token.map and token.type == "html_block" and token.content.lstrip().startswith("<!--"):
            below = lines[token.map[0] :]
            if not any("-->" in line for line in below):
                _refuse_if_it_hides(token.map[0] + 1, "comment", below)
    prose = "\n".join("" if place in fenced else line for place, line in enumerate(lines))
    prose = _COMMENT.sub(lambda it: "\n" * it[0].count("\n") if it["comment"] else it[0], prose)
    return [lines[place] if place in fenced else line for place, line in enumerate(prose.split("\n"))]


def _refuse_if_it_hides(number: int, what: str, lines: list[str]) -> None:
    if any(map(OPEN_BOX.search, lines)):
        raise LoopwrightError(f"Line {number}: this {what} is never closed, so it hides items. Close it.")
