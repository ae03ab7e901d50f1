"""Turns one item into a title, details, checks and the names of what it comes after."""

import re
from dataclasses import dataclass, field
from textwrap import dedent

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import one_line
from loopwright.domain.verify.rubrics.commands import MARKER
from loopwright.features.backlog.logic.checklist.blocks import Document, Line
from loopwright.features.backlog.logic.checklist.fields import (
    Field,
    commands_in,
    field_in,
    hides_a_field,
    split_title,
)
from loopwright.features.backlog.logic.checklist.items import Item
from loopwright.features.backlog.logic.task_lists import short_title

_WRAPPED_FROM = 60
_LONGEST_LINE = 3000
_BEFORE = re.compile(r"\W*before\W*:", re.I)
_BULLETS = {"open": "- [ ] ", "done": "- Already done: ", "dropped": "- No longer wanted: "}


@dataclass
class Prerequisite:
    line: int
    name: str
    is_sure: bool
    written: str
    """If it may be prose and names no item, these words go back into the details."""


@dataclass
class Entry:
    item: Item
    headings: list[str]
    title: str = ""
    details: list[str] = field(default_factory=list)
    checks: list[str] = field(default_factory=list)
    after: list[Prerequisite] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    fault: str = ""
    """This is raised only if the item is to be worked on."""

    @property
    def line(self) -> int:
        return self.item.line.number


def read_entry(item: Item, headings: list[str], document: Document) -> Entry:
    entry, (text, body) = Entry(item, headings), _first_line(item)
    text, *ends = split_title(text) if len(text) <= _LONGEST_LINE else [text]
    for end in ends:
        if not _take(entry, field_in(end), end, entry.line):
            text += f" {end}" if end.startswith("(") else f"; {end}"
    if hides_a_field(text) and not entry.warnings:
        advice = "To name a check or an order, put that in brackets or on a line of its own."
        entry.warnings.append(f"Line {entry.line}: all of it is read as the title. {advice}")
    words, links = document.words(text)
    if command := MARKER.search(
        text
    ):  # The goal's own reader takes `(run: CMD)`, so it must stay as written.
        words = document.words(text[: command.start()])[0] or words
        entry.details += [f"- {text}", ""]
    entry.title = short_title(words).removesuffix(":")
    if short_title(words) != words and not command:
        entry.details += [words, ""]
    entry.details += [*(f"Link: {link}" for link in links), ""]
    try:
        _read_body(entry, body, 0)
    except LoopwrightError as error:
        entry.fault = str(error)
    return entry


def _first_line(item: Item) -> tuple[str, list[Item | Line]]:
    """Join the lines into which an editor wrapped the item's first sentence."""
    text, last, body = item.text, item.line, list(item.body)
    while body and isinstance(line := body[0], Line) and line.kind == "text" and not field_in(line.text):
        is_cut = len(last.text) >= _WRAPPED_FROM and text[-1:] not in ".:!?" and not line.text[0].isupper()
        if text and not (is_cut and line.number == last.number + 1):
            break
        text, last = f"{text} {line.text}".strip(), line
        del body[0]
    return text, body


def _read_body(entry: Entry, body: list[Item | Line], depth: int) -> None:
    """Write the details in one form, so that a file that was only reformatted gives the same tasks."""
    compares = any(_BEFORE.match(each.text) for each in body)  # "Before: …" and "After: …" describe a change.
    margin, rest, last = "  " * depth, list(body), 0
    while rest:
        part = rest.pop(0)
        line = part.line if isinstance(part, Item) else part
        if line.kind == "fence":
            fence = _fence([line, *_take_fence(rest)])
            entry.details += [f"{margin}{each}".rstrip() for each in fence.split("\n")]
            continue
        found = field_in(part.text) if line.kind == "text" else None
        if found and not found.value:
            _take_list(entry, found, line, part.body if isinstance(part, Item) and part.body else rest)
        elif found and not (compares and found.kind == "after") and _take_all(entry, part.text, line.number):
            _read_body(entry, part.body if isinstance(part, Item) else [], depth)
            continue
        elif isinstance(part, Item):
            bullet = _BULLETS.get(part.state, f"{part.number}. " if part.number else "- ")
            entry.details.append(f"{margin}{bullet}{part.text}")
        else:
            entry.details += [""] * (line.number != last + 1 and not depth) + [f"{margin}{line.text}"]
            last = line.number
        if isinstance(part, Item):
            _read_body(entry, part.body, depth + 1)


def _take_all(entry: Entry, text: str, number: int) -> bool:
    first, *more = split_title(text) if len(text) <= _LONGEST_LINE else [text]
    if taken := _take(entry, field_in(first), first, number):
        entry.details += [each for each in more if not _take(entry, field_in(each), each, number)]
    return taken


def _take(entry: Entry, found: Field | None, written: str, number: int) -> bool:
    if found and found.kind == "after":
        entry.after.append(Prerequisite(number, found.value, found.is_sure, written))
        return True
    if commands := found and commands_in(found.value):
        entry.checks += commands
    elif found:
        entry.warnings.append(
            f'Line {number}: "{one_line(written, 60)}" is read as words, and is not run. '
            "If it is a command, put it alone in backticks."
        )
    return bool(commands)


def _take_list(entry: Entry, label: Field, line: Line, below: list[Item | Line]) -> None:
    """Remove from `below` the values of a label that stands alone: a code block, or a list."""
    if label.kind == "check" and below and isinstance(below[0], Line) and below[0].kind == "fence":
        opening = below[0]
        del below[0]
        script = _fence([opening, *_take_fence(below)]).split("\n")[1:-1]
        commands = [each.removeprefix("$ ") for each in script if each.strip()]
        entry.checks += commands if len(commands) < 2 else ["\n".join(["set -e", *commands])]
        return
    if not (below and isinstance(below[0], Item)):
        wanted = "a command" if label.kind == "check" else "a task's title or number"
        raise LoopwrightError(
            f"Line {line.number}: `{label.kind}:` is empty. Give it {wanted}, or remove it."
        )
    while below and isinstance(item := below[0], Item):
        del below[0]
        if not _take(entry, label._replace(value=item.text), item.text, item.line.number):
            entry.details.append(f"- [ ] {item.text}")
        _read_body(entry, item.body, 1)


def _take_fence(rest: list[Item | Line]) -> list[Line]:
    lines = []
    while rest and isinstance(line := rest[0], Line) and line.kind == "fence" and line.level:
        lines.append(line)
        del rest[0]
    return lines


def _fence(lines: list[Line]) -> str:
    return dedent("\n".join(" " * line.indent + line.text for line in lines))
