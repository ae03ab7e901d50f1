"""Which lines of a memory file are headings, and which belong to each entry."""

import re
from collections import Counter
from dataclasses import dataclass, field

from loopwright.domain.common.frontmatter import split_front_matter
from loopwright.domain.common.outline import MarkdownBlock, outline
from loopwright.features.memory.logic.entry_text import MARKER, read_entry
from loopwright.features.memory.schema.entries import TITLES, MemoryEntry, Section

# A full name may have any suffix. A short one has to stand alone, as "Rules of the game" is something else.
_ALONE = r"(?=\s*(?:$|[^\w\s]))"
_NAMES: dict[Section, str] = {
    "facts": rf"verified[\s_-]+facts?|facts{_ALONE}",
    "rules": rf"general[\s_-]+rules?|rules{_ALONE}",
    "failures": rf"open[\s_-]+failures?|failures{_ALONE}",
    "lessons": rf"lessons?[\s_-]+learn(?:ed|t)|lessons{_ALONE}",
    "session": r"last[\s_-]+session",
    "procedures": r"learn(?:ed|t)[\s_-]+procedures?",
    "failure_modes": r"(?:known[\s_-]+)?failure[\s_-]+modes?",
    "anti_patterns": r"anti[\s_‑–-]*patterns?",
}
_NAME = "|".join(f"(?P<{section}>{name})" for section, name in _NAMES.items())
_SECTION = re.compile(rf"[\W\d_]{{0,12}}(?:{_NAME})(?![^\W_])", re.I)
_BARE_HEADING = re.compile(
    rf"[*_]{{0,2}}(?:{_NAME})[*_:]{{0,4}}(?:\s*\([^)]*\)[*_:]{{0,4}}|\s+#.*)?\s*", re.I
)
_LINE = re.compile(r"([^\r\n\u2028\u2029]*)(\r\r?\n|[\r\n\u2028\u2029]|\Z)")
_BULLET = re.compile(r"^\s*(?:[-*+–—•◦▪▫‣●○■·\uf0b7]|\(?(?:\d{1,3}(?:\.\d\d?)*|[a-zA-Z])[.)])")


@dataclass
class LineSpan:
    """An entry's lines, counted from 0. `end` is exclusive."""

    entry: MemoryEntry
    end: int
    kind: str

    @property
    def start(self) -> int:
        return self.entry.line - 1


@dataclass
class FileSection:
    """A heading and what is under it, up to the next heading of any level."""

    heading: str
    section: Section
    level: int
    start: int
    end: int
    spans: list[LineSpan] = field(default_factory=list)


def split_lines(text: str) -> list[str]:
    """Keep each line's ending."""
    return [match[0] for match in _LINE.finditer(text) if match[0]]


def section_named(heading: str) -> Section | None:
    match = _SECTION.match(heading)
    return next((section for section in TITLES if match and match[section]), None)


def read_parts(text: str, file: str) -> list[FileSection]:
    """Split a file at its headings. The first part is the text above the first heading."""
    raw = [line.rstrip("\r\n\u2028\u2029").lstrip("\ufeff") for line in split_lines(text)]
    # Pasting from a terminal or a web page brings along colour codes and non-breaking spaces.
    lines = [re.sub(r"\x1b\[[0-9;]*m", "", line).replace("\xa0", " ") for line in raw]
    parts = [FileSection("", "other", 0, 0, len(lines))]
    above: list[FileSection] = []
    seen: Counter[str] = Counter()
    for block, end in _grouped(_blocks(lines), lines):
        start = block.line - 1
        if block.kind == "heading":
            above = [part for part in above if part.level < block.depth]
            section = section_named(block.text) or (above[-1].section if above else "other")
            parts[-1].end = start
            parts.append(FileSection(block.text, section, block.depth, start, len(lines)))
            above.append(parts[-1])
            continue
        part, own = parts[-1], lines[start:end]
        place = {"heading": part.heading, "line": block.line, "raw": "\n".join(raw[start:end])}
        entry = read_entry(_words(block, own), file, part.section, **place)
        seen[entry.id] += 1
        if seen[entry.id] > 1:
            entry.id, entry.ours = f"{entry.id}-{seen[entry.id]}", False
        if entry.text:
            part.spans.append(LineSpan(entry, end, block.kind))
    return parts


def _words(block: MarkdownBlock, lines: list[str]) -> list[str]:
    if block.kind == "row":
        cells = zip([*block.header, *[""] * len(block.lines)], block.lines, strict=False)
        return ["; ".join(f"{name}: {cell}" if name else cell for name, cell in cells if cell)]
    return [_BULLET.sub("", lines[0]), *lines[1:]] if block.kind == "item" else lines


def _blocks(lines: list[str]) -> list[MarkdownBlock]:
    """Outline the lines. Quotations count as prose, and an unclosed comment or fence hides nothing."""
    front = split_front_matter("\n".join(lines) + "\n")
    skipped = len(lines) - front.body.count("\n") if front.present else 0
    view = ["" if n < skipped else MARKER.sub("", line) for n, line in enumerate(lines)]
    last_close = max((n for n, line in enumerate(view) if "-->" in line), default=-1)
    for n, line in enumerate(view):
        bare = line.lstrip()
        in_code = bare.startswith("#") and line.startswith(("    ", "\t")) and not section_named(bare)
        if bare.startswith(">") or in_code or (bare.startswith("<!--") and n > last_close):
            view[n] = _as_prose(line)
        elif _BARE_HEADING.fullmatch(line) and not "".join(view[n + 1 : n + 2]).startswith(("==", "--")):
            view[n] = f"## {line}"
    blocks = outline("\n".join(view))
    if blocks and blocks[-1].kind == "code" and blocks[-1].line + len(blocks[-1].lines) == len(view):
        for n in range(blocks[-1].line - 1, len(view)):
            if view[n].lstrip().startswith(("```", "~~~")):
                view[n] = _as_prose(view[n])
        return outline("\n".join(view))
    return blocks


def _as_prose(line: str) -> str:
    return line[: len(line) - len(line.lstrip())] + "text"


def _grouped(blocks: list[MarkdownBlock], lines: list[str]) -> list[tuple[MarkdownBlock, int]]:
    """Return each heading's or entry's first block, and its end. A marker always ends an entry."""
    groups: list[tuple[MarkdownBlock, int]] = []
    for block in blocks:
        size = {"row": 1, "heading": 1, "code": len(block.lines) + 2}.get(block.kind, len(block.lines))
        end = min(block.line - 1 + size, len(lines))
        if block.kind != "heading" and end < len(lines) and MARKER.fullmatch(lines[end].strip()):
            end += 1
        if groups and not MARKER.search(lines[groups[-1][1] - 1]) and _belongs(block, *groups[-1], lines):
            groups[-1] = (groups[-1][0], end)
        else:
            groups.append((block, end))
    return groups


def _belongs(block: MarkdownBlock, first: MarkdownBlock, end: int, lines: list[str]) -> bool:
    if {block.kind, first.kind} & {"heading", "row"}:
        return False
    if block.kind == "item":
        return first.kind == "item" and block.depth > first.depth + 1
    if block.kind == "code" or (first.kind == "item" and block.depth > max(first.depth, 0)):
        return True
    adjoins = block.line - 1 == end and bool(lines[end - 1].strip())
    detail = re.match(r"[*_]{0,2}(?:hypothesis|repro\w*)[*_]{0,2}:|verified via", block.text, re.I)
    return adjoins or bool(detail)
