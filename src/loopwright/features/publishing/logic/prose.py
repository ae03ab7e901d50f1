"""Markdown for GitHub: a model's words as prose that does nothing, and people's without what is hidden."""

import itertools
import re

from markdown_it import MarkdownIt

from loopwright.domain.common.markdown import code, fence
from loopwright.domain.common.text import printable, unix_lines

CLOSING_WORD = r"(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?)"

_CLOSES = re.compile(rf"\b{CLOSING_WORD}(?=[\s:*_]{{1,20}}(?:[\w./-]{{0,200}}#\d|GH-\d|<?https?://))", re.I)
_BLOCKS = MarkdownIt().disable("inline")
_FENCE = re.compile(r"( *)`{3,}[^`]*")
_ITEM = re.compile(r" {0,3}(?:[-*]|\d{1,3}[.)]) +")
_PIECE = re.compile(r"(?P<code>`[^`\s](?:[^`]*[^`\s])?`)|[^\s`]+|.")
_ACTS = re.compile(r"@\w|#\d|\bGH-\d|://|www\.", re.IGNORECASE)
_WORD = re.compile(r"""([("']*)(.*?)([)"'.,:;?!]*)""")
_MARKUP = re.compile(r"[\\`*\[\]<>&|~$#]|(?<![^\W_])_|_(?![^\W_])")
_HIDDEN = re.compile(
    r"(?P<shown>\\.|(?<!`)(?P<ticks>`+)[^`\n][^\n]{0,500}?(?<!`)(?P=ticks)(?!`)|`[^`\n]`)"
    r"|<!--(?s:.*?)(?:-->|\Z)"
    r"|^ {0,3}\[[^\]\n]*\]: *(?:#|<>)(?: .*)?$"  # A link definition to nowhere is the other way to comment.
    r"|[\u200b\u2060\ufeff]",
    re.MULTILINE,
)
_TAG_CHARACTERS = re.compile("[\U000e0000-\U000e007f]")


def closing_nothing(text: str) -> str:
    """Break each "Fixes #1" with a zero-width space. Code counts too, as a squash may quote the text."""
    return _CLOSES.sub("\\g<0>\u200b", text)


def as_prose(text: str) -> str:
    """Keep paragraphs, lists and code. GitHub shows each line break, so wrapped lines are joined."""
    blocks: list[tuple[str, list[str]]] = []
    is_fenced, is_open, indent = False, False, ""
    for line in printable(unix_lines(text)).split("\n"):
        if found := _FENCE.fullmatch(line):
            is_fenced, is_open, indent = not is_fenced, False, found[1]
        elif is_fenced or (line.startswith(("    ", "\t")) and not is_open):
            if not blocks or blocks[-1][0] != "code":
                blocks.append(("code", []))
            blocks[-1][1].append(line.removeprefix(indent if is_fenced else "    "))
        elif not line.strip():
            is_open = False
        elif is_open and not _ITEM.match(line):
            blocks[-1][1].append(line)
        else:
            item, is_open = _ITEM.match(line), True
            blocks.append((f"{item[0].strip()} ", [line[item.end() :]]) if item else ("", [line]))
    shown, before = "", ""
    for kind, lines in blocks:
        shown += "\n" if kind.endswith(" ") and before.endswith(" ") else "\n\n"
        shown += fence("\n".join(lines)) if kind == "code" else kind + as_words(" ".join(lines))
        before = kind
    return shown.strip()


def as_words(text: str) -> str:
    """Return one line with no markup but code. A mention, a reference or a link is set as code."""
    line = ""
    for piece in _PIECE.finditer(printable(" ".join(text.split()))):
        if piece["code"]:
            shown = piece[0]
        elif _ACTS.search(piece[0]) and (word := _WORD.fullmatch(piece[0])):
            shown = word[1] + code(word[2]) + word[3]
        else:
            shown = _MARKUP.sub(r"\\\g<0>", piece[0])
        line += f" {shown}" if line.endswith("`") and shown.startswith("`") else shown
    return line


def visible(text: str) -> str:
    """Unicode's tag characters spell words that only a model can read."""
    return _TAG_CHARACTERS.sub("", printable(unix_lines(text)))


def without_hidden(markdown: str) -> str:
    """Remove what a reader on GitHub does not see. A comment inside code is seen, and stays."""
    text = visible(markdown)
    in_code, parts = code_lines(text), []
    for is_code, lines in itertools.groupby(enumerate(text.split("\n")), lambda each: each[0] in in_code):
        part = "\n".join(line for _, line in lines)
        parts.append(part if is_code else _HIDDEN.sub(lambda found: found["shown"] or "", part))
    return "\n".join(parts)


def code_lines(markdown: str) -> set[int]:
    blocks = (each.map for each in _BLOCKS.parse(markdown) if each.type in ("fence", "code_block"))
    return {number for lines in blocks if lines for number in range(*lines)}


def tidied(markdown: str) -> str:
    """Leave one blank line where there are several, except in code."""
    in_code, kept = code_lines(markdown), [""]
    for number, line in enumerate(markdown.split("\n")):
        if number in in_code or line.strip():
            kept.append(line)
        elif kept[-1]:
            kept.append("")
    return "\n".join(kept).strip("\n")
