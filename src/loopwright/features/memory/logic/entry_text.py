"""Write one entry as lines of Markdown, and read it back."""

import datetime
import hashlib
import json
import re
import string
import unicodedata
from typing import Any
from urllib.parse import quote, unquote

from loopwright.domain.common.outline import outline
from loopwright.domain.verify.rubrics.commands import command_in
from loopwright.features.memory.schema.entries import MemoryEntry, Proof, Section

MARKER = re.compile(r"<!-- loopwright (\S+) ([0-9a-f]{6}) -->")

# These match the lines that the harness writes under an entry's text.
_CODE = r"`[^`]+`(?: \(escaped\))?"
_DAY = r"\d{4}-\d\d-\d\d"
_HYPOTHESIS = "Hypothesis, not verified."
_DETAIL = re.compile(
    rf"(?:Verified via|To verify, run) (?P<command>{_CODE})"
    rf"(?:, which (?:shows|should show) (?P<shows>{_CODE}))?\."
    rf"|(?P<hypothesis>{re.escape(_HYPOTHESIS)})"
    rf"|Repro: (?P<repro>{_CODE})"
    rf"|Based on (?P<cites>{_CODE}(?:, {_CODE})*)\."
    rf"|From the owner: (?P<source>{_CODE})\."
    rf"|Suspended: (?P<suspended>{_CODE})\."
    rf"|Holds only on the unmerged branch (?P<only_on>{_CODE})\."
    rf"|Noted(?: (?P<date>{_DAY}))?(?: in run (?P<run>{_CODE}))?(?:, confirmed (?P<confirmed>{_DAY}))?\."
)

# These match the same details in people's own words.
_CHECKED = rf"(?:verified|confirmed|checked|tested|measured)(?:\s(?:on\s)?{_DAY})?[*_]{{0,2}}"
_HOW = re.compile(
    rf"(?:(?:^|(?<=[.;,:(\[|—–-]))[\s*_]{{0,8}}(?:{_CHECKED}(?::|\s{{1,8}}(?:via|by|with|using|in|against)\b)"
    r"|(?:evidence|proof|source|verification)[*_]{0,2}:)"
    r"|(?<!not\s)(?<!yet\s)(?<!never\s)(?<!be\s)\bverified\s{1,8}via\b)"
    r"(?![\s:*_]*(?:$(?!\n)|(?:no|not|none|never|todo|tbd|n/a)\b))",
    re.I | re.M,
)
_PROOF = re.compile(
    rf"(?:{_CHECKED}(?:\s{{1,8}}(?:via|by|with|using))?|evidence|proof|verification)"
    r"[\s:*_]{1,12}(?:running\s)?(?P<ticks>`{1,2})(?!`)(?P<command>[^\0]{1,2000}?)(?P=ticks)(?!`)"
    r"(?:[,\s(]{1,8}(?:which\s)?(?:shows|prints|gives|returns|→|->)\s`(?P<shows>[^`]+)`)?",
    re.I,
)
_REPRO = re.compile(
    r"repro(?:duce|duction)?(?: steps| with| via)?[*_]{0,2}:[*_]{0,2}\s*(?=(.{0,2000}))", re.I
)
_GUESS = re.compile(r"(?:^|[.;(] ?)[-*_ ]{0,4}hypothesis[*_]{0,2}(?:[:.)]|$)", re.I | re.M)
_DATE = re.compile(r"(?<!\d)(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?!\d)")
_WORD = re.compile(r"(?<!\w)-\d+|\d+(?:\.\d+)+|\w+|!(?=[=\w])|[<>=+%$#&|~^≤≥≠]")


def short_hash(length: int, *parts: str) -> str:
    """This hash is part of the file format. Changing it would make every entry look like a person's."""
    return hashlib.sha256("\0".join(parts).encode("utf-8", "replace")).hexdigest()[:length]


def claim(entry: MemoryEntry) -> str:
    """Return the text without case, punctuation, leading date or evidence, to detect repeats."""
    text = entry.text
    if entry.section == "facts" and not entry.ours and (how := _HOW.search(text)) and how.start():
        text = text[: how.start()]
    text = re.sub(rf"^\W{{0,3}}{_DAY}\W{{0,3}}?[:–—\]-]", "", text)
    words = _WORD.findall(unicodedata.normalize("NFKC", text).casefold())
    return " ".join(word for word in words if word != "the") or text


def as_hearsay(text: str) -> str:
    """Reword "Verified via …" and its like, in a fact that the harness has not seen hold."""
    word = re.compile("verified|confirmed|checked|tested|measured", re.I)
    return _HOW.sub(lambda how: word.sub("Claimed", how[0]), text)


def write_entry(entry: MemoryEntry, as_person: bool = False) -> list[str]:
    """Return a bullet and its continuation lines. The text loses its blank lines and indents."""
    first, *rest = lines = [*_escape(entry.text, as_person), *details(entry)]
    if not as_person:
        rest.append(f"<!-- loopwright {quote(entry.id)} {_checksum(entry.id, entry.section, lines)} -->")
    return [f"- {first}", *(f"  {line}" for line in rest)]


def details(entry: MemoryEntry) -> list[str]:
    lines = [_HYPOTHESIS] if entry.hypothesis else []
    if entry.proof:
        lead, verb = ("To verify, run", "should show") if entry.hypothesis else ("Verified via", "shows")
        shows = f", which {verb} {_code(entry.proof.shows)}" if entry.proof.shows else ""
        lines.append(f"{lead} {_code(entry.proof.command)}{shows}.")
    if entry.repro is not None:
        lines.append(f"Repro: {_code(entry.repro)}")
    if entry.cites:
        lines.append(f"Based on {', '.join(map(_code, entry.cites))}.")
    if entry.source:
        lines.append(f"From the owner: {_code(entry.source)}.")
    if entry.suspended:
        lines.append(f"Suspended: {_code(entry.suspended)}.")
    if entry.only_on is not None:
        lines.append(f"Holds only on the unmerged branch {_code(entry.only_on)}.")
    noted = f" {entry.date}" if entry.date else ""
    noted += f" in run {_code(entry.run)}" if entry.run is not None else ""
    noted += f", confirmed {entry.confirmed}" if entry.confirmed else ""
    return [*lines, f"Noted{noted}."] if noted else lines


def read_entry(lines: list[str], file: str, section: Section, **place: Any) -> MemoryEntry:
    """Parse an entry's lines, given without the bullet."""
    marker = MARKER.search(lines[-1])
    if marker:
        lines = [*lines[:-1], MARKER.sub("", lines[-1])]
    lines = [line.strip() for line in lines if line.strip()]
    fields: dict[str, Any] = {}
    text_lines = lines[:1]
    for line in lines[1:]:
        found = _read_detail(line)
        if found and not found.keys() & fields.keys():
            fields |= found
        else:
            text_lines.append(line)
    text = "\n".join(text_lines)
    entry_id = unquote(marker[1]) if marker else "p" + short_hash(7, file, section, *lines)
    ours = marker is not None and marker[2] == _checksum(entry_id, section, lines)
    if not ours:
        fields = _in_own_words(text) | fields
    says_how = "proof" in fields or (not ours and bool(_HOW.search(text)))
    verified = section == "facts" and says_how and not (fields.get("hypothesis") or fields.get("suspended"))
    fields |= {"id": entry_id, "text": _unescape(text), "ours": ours, "verified": verified}
    return MemoryEntry(file=file, section=section, **fields, **place)


def _checksum(entry_id: str, section: Section, lines: list[str]) -> str:
    """The sum covers the section, so an entry that a person moves becomes theirs."""
    return short_hash(6, entry_id, section, *lines)


def _read_detail(line: str) -> dict[str, Any]:
    match = _DETAIL.fullmatch(line)
    if not match:
        return {}
    if match["command"]:
        return {"proof": Proof(command=_value(match["command"]), shows=_value(match["shows"] or ""))}
    if match["cites"]:
        return {"cites": [_value(code) for code in re.findall(_CODE, match["cites"])]}
    if match["hypothesis"]:
        return {"hypothesis": True}
    names = ("repro", "source", "suspended", "only_on", "run")
    values = {name: _value(match[name]) for name in names if match[name]}
    return values | {name: _date(match[name]) for name in ("date", "confirmed") if match[name]}


def _in_own_words(text: str) -> dict[str, Any]:
    fields: dict[str, Any] = {"date": _date(text), "hypothesis": bool(_GUESS.search(text))}
    how = _HOW.search(text)
    if how and (proof := _PROOF.search(text, how.start())):
        command = re.sub(r"\\?\n", " ", re.sub("[“”]", '"', proof["command"])).strip()
        if "`" in command or command_in(f"`{command}`"):
            fields["proof"] = Proof(command=command, shows=proof["shows"] or "")
    if repro := _REPRO.search(text):
        fields["repro"] = command_in(repro[1].rstrip())
    return fields


def _date(text: str) -> datetime.date | None:
    """Find a year-first date. Others are ambiguous: 01/02/2026 could be either of two days."""
    match = _DATE.search(text)
    try:
        return datetime.date(int(match[1]), int(match[2]), int(match[3])) if match else None
    except ValueError:
        return None


def _code(value: str) -> str:
    """Return a code span. A value that backticks cannot hold is written as a JSON string."""
    if value and value.isprintable() and not re.search("`|<!--|-->", value):
        return f"`{value}`"
    escaped = re.sub("`|<(?=!--)|(?<=--)>", lambda match: f"\\u{ord(match[0]):04x}", json.dumps(value))
    return f"`{escaped}` (escaped)"


def _value(code: str) -> str:
    inside = code[1 : code.rfind("`")]
    try:
        return str(json.loads(inside)) if code.endswith(")") and inside.startswith('"') else inside
    except ValueError:
        return inside


def _escape(text: str, as_person: bool) -> list[str]:
    """Escape text so that Markdown renders it as given and it is never parsed as a detail line."""
    lines = []
    for line in filter(None, map(str.strip, text.splitlines())):
        line = re.sub("&(?=#)|<(?=!--)|(?<=--)>", lambda match: _reference(match[0]), line)
        line = "".join(char if char.isprintable() else _reference(char) for char in line)
        if re.match(r"[-+=#>|:<~\\\[]|```|[*_](?![*_]?[^\W_])", line):
            line = "\\" + line
        elif _DETAIL.fullmatch(line) or [block.kind for block in outline(line)] != ["prose"]:
            line = _reference(line[0]) + line[1:]
        lines.append(line)
    text = "\n".join(lines)
    for label in () if as_person else (_PROOF, _REPRO):
        text = re.sub(f"(?={label.pattern}).", lambda match: _reference(match[0]), text, flags=re.I)
    return text.split("\n")


def _reference(char: str) -> str:
    return f"&#{ord(char)};"


def _unescape(text: str) -> str:
    text = re.sub(rf"(?m)^\\(?=[{re.escape(string.punctuation)}])", "", text)
    return re.sub(r"&#(\d{1,7});", _character, text)


def _character(reference: re.Match[str]) -> str:
    code = int(reference[1])
    return chr(code) if code < 0xD800 or 0xDFFF < code <= 0x10FFFF else reference[0]
