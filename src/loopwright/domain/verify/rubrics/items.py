"""Finds the entries of an outline that could be criteria, each with its commands and its context."""

import re
from dataclasses import dataclass, field

from loopwright.domain.common.outline import LABEL, STEP, MarkdownBlock
from loopwright.domain.verify.rubrics import commands
from loopwright.domain.verify.rubrics.commands import MARKER, CriterionCommand, bare, command_in
from loopwright.domain.verify.rubrics.slips import ENDS_IN_A_LABEL, slips_in

_COMMAND_COLUMN = re.compile(r"(run|command|cmd)|check|measure(?:d via|ment)?|how to (?:check|verify)")
_IDLE_COLUMN = re.compile(r"#|no\.?|id|done\??|status")
_DEDUCTION_COLUMN = re.compile(r"deductions?|penalty|penalties")


@dataclass
class RubricItem:
    block: MarkdownBlock
    text: str
    headings: tuple[MarkdownBlock, ...]
    lead_ins: tuple[str, ...] = ()
    """These are the line that opens its list, then the items that it is nested in."""
    commands: list[CriterionCommand] = field(default_factory=list)
    outermost: "RubricItem | None" = None
    only_leads: bool = False
    """It ends in a colon, and the items under it complete it."""
    fault: str = ""
    """Why its command cannot be read. That matters only if the entry is meant as a criterion."""


def entries_in(blocks: list[MarkdownBlock]) -> list[RubricItem]:
    """Bracketed commands stay in the text until `extract_commands` takes them from the entries kept."""
    entries: list[RubricItem] = []
    headings: tuple[MarkdownBlock, ...] = ()
    parents: list[RubricItem] = []
    lead_in: tuple[str, ...] = ()
    last: RubricItem | None = None
    for block, after in zip(blocks, [*blocks[1:], None], strict=False):
        text = _joined(block.lines)
        indented = _is_under(block, last) and block.depth > 0
        if block.kind == "heading":
            headings = (*(heading for heading in headings if heading.depth < block.depth), block)
            parents, lead_in, last = [], (), None
            if MARKER.search(text) or (STEP.match(text) and not (after and after.kind in ("item", "row"))):
                last = RubricItem(MarkdownBlock("item", block.line, block.lines), text, headings[:-1])
                entries.append(last)
        elif block.kind == "code":
            if last and (indented or ENDS_IN_A_LABEL.search(last.text)):
                last.text += f" `{text.replace('`', '')}`"
        elif block.kind == "row":
            last = _row(block, headings, lead_in)
            entries.append(last)
        elif (label := LABEL.match(text)) and (block.kind == "prose" or _is_under(block, last)):
            if not last:
                last = RubricItem(block, "", headings, lead_in)
                entries.append(last)
            _attach(last, label, block, after)
        elif block.kind == "item":
            parents = [parent for parent in parents if parent.block.depth + 1 < block.depth + _slack(parent)]
            if parents and parents[-1].text.rstrip("*_").endswith(":"):
                parents[-1].only_leads = True
            context = (*lead_in, *(parent.text for parent in parents))
            outermost = parents[0] if parents else None
            last = RubricItem(block, commands.unquote_marker(text), headings, context, outermost=outermost)
            if label:
                last.text = ""
                _attach(last, label, block, after)
            entries.append(last)
            parents.append(last)
        elif last and last.block.kind == "item" and (indented or _is_a_bracket(text)):
            last.text += f" {text}"
        else:
            last = RubricItem(block, text, headings)
            entries.append(last)
            parents, lead_in = [], (text,) if text.rstrip("*_").endswith(":") else ()
    return entries


def extract_commands(entry: RubricItem) -> None:
    entry.text, found = commands.take_commands(entry.text, entry.block.line)
    entry.commands = [*found, *entry.commands]


def is_deduction(block: MarkdownBlock) -> bool:
    return any(_DEDUCTION_COLUMN.fullmatch(_column(name)) for name in block.header)


def _slack(parent: RubricItem) -> int:
    """One stray space does not nest an item, but a step, which stands one column out, holds any bullet."""
    return int(parent.block.depth < 0)


def _joined(lines: list[str]) -> str:
    return " ".join([*(line.removesuffix("\\").rstrip() for line in lines[:-1]), *lines[-1:]])


def _is_a_bracket(text: str) -> bool:
    return bool(MARKER.match(text)) or any(text.startswith(slip.opening) for slip in slips_in(text, []))


def _is_under(block: MarkdownBlock, last: RubricItem | None) -> bool:
    return last is not None and last.block.kind == "item" and block.depth > last.block.depth


def _attach(
    entry: RubricItem, label: re.Match[str], block: MarkdownBlock, after: MarkdownBlock | None
) -> None:
    """Add a `Check:`, `Measure:` or `Run:` line. Its words stay, as they say what to look for."""
    words = label.string[label.end() :]
    command = None if MARKER.search(words) else command_in(words)
    if not words and after and after.kind == "code":
        command = "\n".join(line.removeprefix("$ ") for line in after.lines).strip()
    if command:
        entry.commands.append(CriterionCommand(command, measured=label[1].lower() != "run"))
    elif label[1].lower() == "run" and not MARKER.search(words):
        entry.fault = f"Line {block.line}: `Run:` needs a command, in backticks or a fenced block."
    if words and bare(words) != command:
        stop = "" if entry.text[-1:] in ".!?:;," else "."
        entry.text = f"{entry.text}{stop} {label[1].capitalize()}: {words}".strip()


def _column(name: str) -> str:
    return name.strip("*_ ").lower()


def _row(block: MarkdownBlock, headings: tuple[MarkdownBlock, ...], lead_in: tuple[str, ...]) -> RubricItem:
    entry = RubricItem(block, "", headings, lead_in)
    names = [*block.header, *[""] * len(block.lines)]
    parts: list[str] = []
    for name, cell in zip(names, block.lines, strict=False):
        if not cell.strip("-–—[] ") or cell.lower() == "n/a" or _IDLE_COLUMN.fullmatch(_column(name)):
            continue
        if (column := _COMMAND_COLUMN.fullmatch(_column(name))) and not MARKER.search(cell):
            # A first column named "Check" holds the criterion itself.
            command = bare(cell) if column[1] else command_in(cell) if parts else None
            if command:
                entry.commands.append(CriterionCommand(command, measured=not column[1]))
                if command == bare(cell):
                    continue
        named = name and not MARKER.match(cell) and not re.match("criteri|requirement", _column(name))
        parts.append(f"{name}: {cell}" if named else cell)
    if entry.commands and len(block.lines) > len(block.header):
        entry.fault = f"Line {block.line}: the row has too many cells. Put a command with `|` in backticks."
    entry.text = ("Free of this fault. " if is_deduction(block) else "") + "; ".join(parts)
    return entry
