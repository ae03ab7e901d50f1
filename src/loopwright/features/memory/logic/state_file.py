"""Read the entries of STATE.md or a SKILL.md, and change one while every other line stays as it is."""

import datetime
import re
from collections.abc import Iterable, Mapping
from itertools import count
from typing import NamedTuple

from loopwright.features.memory.logic.entry_text import claim, short_hash, write_entry
from loopwright.features.memory.logic.layout import FileSection, LineSpan, read_parts, split_lines
from loopwright.features.memory.schema.entries import STATE, TITLES, MemoryEdit, MemoryEntry

_NEW_STATE = """\
# Project memory

<!-- Add to this file or correct it freely. An entry that you edit becomes yours. -->

## Verified facts

## General rules

## Open failures

## Lessons learned

## Last session
"""


class EditedText(NamedTuple):
    text: str
    before: MemoryEntry | None = None
    after: MemoryEntry | None = None
    skipped: str = ""
    """Why nothing changed."""


class _Splice(NamedTuple):
    start: int
    end: int
    lines: list[str]


def read_entries(text: str, file: str = STATE) -> list[MemoryEntry]:
    return [span.entry for part in read_parts(text, file) for span in part.spans]


def apply_edit(text: str, edit: MemoryEdit, as_person: bool = False) -> EditedText:
    """Apply one edit. The caller decides whether a person's entry may be changed."""
    doc = _Document(_started(text, edit.file), edit.file, as_person)
    entry = edit.entry if edit.op != "retire" else None
    target = doc.find(edit.target)
    if edit.op != "add" and not target:
        applied = doc.skip(f"There is no entry {edit.target} in {edit.file}.")
    elif not (entry.raw or entry.text).strip() if entry else edit.op in ("add", "amend"):
        applied = doc.skip("The new entry has no text.")
    elif edit.op == "add" and entry:
        applied = _add(doc, entry)
    elif edit.op == "amend" and entry and target:
        applied = _replace(doc, target, entry.model_copy(update={"id": target.entry.id}))
    else:
        assert target
        rest = doc.without(target)
        applied = _add(rest, entry) if entry else EditedText(rest.text)
        applied = applied._replace(before=target.entry, skipped="")
    return applied._replace(text=text) if applied.skipped else applied


def rewritten(
    text: str, file: str, replaced: Mapping[str, MemoryEntry | None], added: Iterable[MemoryEntry]
) -> str:
    """Replace or remove entries by id, and add others, all in one pass. The new ones have `raw` lines."""
    doc = _Document(_started(text, file), file, as_person=False)
    if replaced:
        changed = [(span, replaced[span.entry.id]) for span in doc.spans if span.entry.id in replaced]
        splices = [
            _Splice(s.start, s.end, doc.lines_of(new)) if new else doc.removal(s) for s, new in changed
        ]
        doc = _Document(doc.spliced(*splices), file, as_person=False)
    groups: dict[tuple[str, str], list[MemoryEntry]] = {}
    for entry in added:
        groups.setdefault((entry.section, entry.heading if entry.section == "other" else ""), []).append(
            entry
        )
    # Where both fall at the end of the file, entries for its last section must come before a new heading.
    splices = []
    for group in sorted(groups.values(), key=lambda group: not doc.part_for(group[0])):
        at, lines = doc.end_of_section(group[0])
        lines = ["", *lines] if splices and lines[:1] not in ([], [""]) else lines
        for above, entry in zip([None, *group], group, strict=False):
            apart = above and not _kind(above) == _kind(entry) != "prose"
            lines += [*[""] * bool(apart), *doc.lines_of(entry)]
        splices.append(_Splice(at, at, lines))
    return doc.spliced(*splices)


def _started(text: str, file: str) -> str:
    return _NEW_STATE if file == STATE and not text.strip("\ufeff \t\r\n") else text


def _kind(entry: MemoryEntry) -> str:
    bullet = not entry.raw or bool(re.match(r"\s*(?:[-*+•]|\d+[.)])\s", entry.raw))
    return "item" if bullet else "row" if entry.raw.lstrip().startswith("|") else "prose"


def _add(doc: "_Document", entry: MemoryEntry) -> EditedText:
    if entry.section == "session" and not doc.as_person and (entry.ours or not entry.raw):
        earlier = [span for span in doc.spans if span.entry.section == "session" and span.entry.ours]
        if len(earlier) > 1:
            return _add(doc.without(earlier[0]), entry)
        if earlier:
            return _replace(doc, earlier[0], doc.without(earlier[0]).with_id(entry))
    if entry.raw:
        # A repeat that was merged away may be put back. Its id differs from that of the one that stayed.
        identical = (span for span in doc.spans if span.entry.raw == entry.raw)
        there = doc.find(entry.id) if entry.id else next(identical, None)
        return doc.skip("The entry is already there.", there) if there else doc.insert(entry)
    new_claim = claim(entry.model_copy(update={"ours": not doc.as_person}))
    for span in doc.spans:
        comparable = (span.entry.section == "session") == (entry.section == "session")
        if comparable and (span.entry.text == entry.text or claim(span.entry) == new_claim):
            return _merge(doc, span, entry)
    if taken := doc.find(entry.id):
        return doc.skip(f"Entry {entry.id} is already there.", taken)
    return doc.insert(doc.with_id(entry))


def _merge(doc: "_Document", span: LineSpan, new: MemoryEntry) -> EditedText:
    old = span.entry
    if not old.ours:
        return doc.skip(f"A person's entry on line {old.line} already says this.", span)
    is_fact = new.section == "facts" and not new.hypothesis
    # Saying a fact again without checking it confirms nothing.
    if doc.as_person or (old.verified and not (is_fact and new.proof)):
        return doc.skip(f"Entry {old.id} already says this.", span)
    if old.hypothesis and is_fact:
        return _replace(doc, span, new.model_copy(update={"id": old.id}))
    merged = old.model_copy(update={"raw": "", "repro": new.repro or old.repro})
    if old.only_on and not new.hypothesis:
        merged.only_on = new.only_on
    if is_fact and new.proof and merged.only_on == new.only_on:
        merged.proof = new.proof
    seen = new.confirmed or new.date
    if seen and seen > (old.confirmed or old.date or datetime.date.min):
        merged.confirmed = seen
    return _replace(doc, span, merged)


def _replace(doc: "_Document", span: LineSpan, entry: MemoryEntry) -> EditedText:
    old = span.entry
    if entry.section != old.section or (span.kind == "row" and not entry.raw):
        return doc.without(span).insert(entry)._replace(before=old)
    indent = "" if entry.raw else old.raw[: len(old.raw) - len(old.raw.lstrip(" \t"))]
    lines = [indent + line for line in doc.lines_of(entry)]
    if "\n".join(lines) == old.raw:
        return doc.skip(f"Entry {old.id} already says this.", span)
    return doc.write(span.start, span.end, lines)._replace(before=old)


class _Document:
    """A memory file. Its methods return changed copies."""

    def __init__(self, text: str, file: str, as_person: bool) -> None:
        self.text, self.file, self.as_person = text, file, as_person
        self.parts = read_parts(text, file)
        self.spans = [span for part in self.parts for span in part.spans]
        self._paragraph_starts = {span.start for span in self.spans if span.kind == "prose"}
        self._lines = split_lines(text.removeprefix("\ufeff"))
        self._ending = ending[0] if (ending := re.search(r"\r\r?\n|[\r\n]", text)) else "\n"

    def find(self, entry_id: str | None) -> LineSpan | None:
        return next((span for span in self.spans if span.entry.id == entry_id), None)

    def skip(self, why: str, span: LineSpan | None = None) -> EditedText:
        entry = span.entry if span else None
        return EditedText(self.text, entry, entry, why)

    def with_id(self, entry: MemoryEntry) -> MemoryEntry:
        """Give the entry an id derived from its text, so that a retried edit writes the same lines."""
        ids = (short_hash(8, self.file, entry.text, str(attempt)) for attempt in count())
        return entry.model_copy(update={"id": entry.id or next(new for new in ids if not self.find(new))})

    def lines_of(self, entry: MemoryEntry) -> list[str]:
        if entry.raw:
            return [line.rstrip("\r\n") for line in split_lines(entry.raw)]
        return write_entry(entry, self.as_person)

    def without(self, span: LineSpan) -> "_Document":
        return _Document(self.spliced(self.removal(span)), self.file, self.as_person)

    def removal(self, span: LineSpan) -> _Splice:
        start, end, gap = span.start, span.end, []
        if start and self._blank(start - 1) and self._blank(end):
            start -= 1
        elif not self._blank(start - 1) and end in self._paragraph_starts:
            gap = [""]  # Otherwise the paragraph below would join the entry above.
        return _Splice(start, end, gap)

    def insert(self, entry: MemoryEntry) -> EditedText:
        lines, part = self.lines_of(entry), self.part_for(entry)
        # An entry that is put back returns to where it stood.
        spans = part.spans if part and entry.raw else []
        if later := next((span for span in spans if 0 < entry.line <= span.entry.line), None):
            tight = _kind(entry) == later.kind != "prose"
            return self.write(later.start, later.start, lines if tight else [*lines, ""])
        at, lead = self.end_of_section(entry)
        return self.write(at, at, lines, lead)

    def end_of_section(self, entry: MemoryEntry) -> tuple[int, list[str]]:
        """Return where a new entry goes, and the lines that must come before it."""
        part = self.part_for(entry)
        if not part:
            at = len(self._lines)
            levels = [part.level for part in self.parts if part.section != "other"]
            title = TITLES.get(entry.section) or " ".join(entry.heading.split()) or "Notes"
            return at, [*[""] * (not self._blank(at - 1)), f"{'#' * min(levels, default=2)} {title}", ""]
        if part.spans:
            at, tight = part.spans[-1].end, _kind(entry) == part.spans[-1].kind != "prose"
        else:
            filled = (n + 1 for n in range(part.start, part.end) if not self._blank(n))
            at, tight = max(filled, default=0), False
        return at, [] if tight or not at else [""]

    def write(self, start: int, end: int, lines: list[str], lead: list[str] | None = None) -> EditedText:
        text = self.spliced(_Splice(start, end, [*(lead or []), *lines]))
        line = start + len(lead or []) + 1
        written = [entry for entry in read_entries(text, self.file) if entry.line <= line]
        return EditedText(text, None, written[-1] if written else None)

    def part_for(self, entry: MemoryEntry) -> FileSection | None:
        parts = [part for part in self.parts if part.section == entry.section]
        if entry.section == "other":
            heading = entry.heading if entry.raw else " ".join(entry.heading.split()) or "Notes"
            return next((part for part in parts if part.heading == heading), None)
        return next((part for part in parts if part.heading == entry.heading), parts[0] if parts else None)

    def _blank(self, n: int) -> bool:
        return not 0 <= n < len(self._lines) or not self._lines[n].strip()

    def spliced(self, *splices: _Splice) -> str:
        pieces, done = [], 0
        for start, end, lines in sorted(splices, key=lambda splice: splice.start):
            above = "".join(self._lines[done:start])
            if above and not above.endswith(("\r", "\n", "\u2028", "\u2029")):
                above += self._ending
            pieces += [above, *(line + self._ending for line in lines)]
            done = end
        return "\ufeff" * self.text.startswith("\ufeff") + "".join([*pieces, *self._lines[done:]])
