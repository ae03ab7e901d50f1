"""Reads `check:` and `after:`, on a line of their own or at the end of a title."""

import re
from typing import Literal, NamedTuple

from loopwright.domain.verify.rubrics.commands import SPAN

_AFTER = r"(?:comes |do )?after|depends?[ _-]on|depends|dependenc(?:y|ies)|blocked[ _-]by|prerequisites?"
_LABEL = (
    rf"[*_]{{0,2}}(?:(?P<check>checks?)|(?P<run>run|tests?|verify)|(?P<after>{_AFTER})|needs|requires)"
    r"[*_]{0,2}(?:\s*(?P<colon>[:：])(?:\*\*|__|[*_](?=\s))?\s*|\s+|$)"
)
_FIELD = re.compile(rf"{_LABEL}(?P<value>.*)", re.I)
_SEPARATED = re.compile(rf"(?:\s[-–—|]+\s|[–—]|[.,;]\s)\s*(?={_LABEL})", re.I)
_UNSEPARATED = re.compile(r"\s(?:checks?|after|depends on):\s", re.I)
_BETWEEN_COMMANDS = re.compile(
    r"(?:[\s,;.]|and|then|run|must|should|all|pass(?:es)?|succeeds|exits 0)*", re.I
)
_PROSE = re.compile(
    r"(?:that|the|an?|whether|it|its|is|are|does|do|can|all|no|each|every|there|we|you|how|what|why|when|with"
    r"|should|must|ensure|confirm|verify|manually|make sure|tests|none|todo|tbd)(?:\s|$)"
    r"|(?:if|for)\s[^;]*$|(?-i:[A-Z][a-z]+)(?:\s|$)|[^\x00-\x7f]|[\w\s,'’]+[a-z][.?]$"
    r"|[a-z ]+ (?:works?|pass(?:es)?|loads?|is|are|should|must|still)\b[a-z ]*$",
    re.I,
)


class Field(NamedTuple):
    kind: Literal["check", "after"]
    value: str
    is_sure: bool
    """False for a form that may as well be prose, such as `depends on the weather`."""


def field_in(text: str) -> Field | None:
    if len(whole := text.removesuffix(".")) > 2 and whole[0] + whole[-1] in ("()", "[]"):
        text = whole[1:-1]
    if not (found := _FIELD.fullmatch(text)):
        return None
    value = found["value"].strip()
    if found["check"] and found["colon"]:
        return Field("check", value, True)
    if label := found["check"] or found["run"]:
        # "Test: `tests/test_a.py`" names a file, and "Run: `make db`" is a step of the work.
        value = value.removeprefix("with ")
        commands = commands_in(value) if value.startswith("`") and label.lower() != "run" else []
        return Field("check", value, True) if commands and all(" " in each for each in commands) else None
    is_sure = bool(found["colon"] and found["after"] and not found["after"].lower().startswith("dependenc"))
    return Field("after", value, is_sure) if value or is_sure else None


def commands_in(value: str) -> list[str]:
    """Return the commands that follow `check:`, or none if it is a sentence for a person."""
    spans = [each[2].strip() for each in SPAN.finditer(value)]
    if spans and _BETWEEN_COMMANDS.fullmatch(re.sub(r"\([^()]*\)\.?$", "", SPAN.sub("", value))):
        return [each.removeprefix("$ ") for each in spans if each]
    value = quoted[1] if (quoted := re.fullmatch(r'["“]([^"“”]+)["”]\.?', value)) else value
    if spans or not value or _PROSE.match(value):
        return []
    return [re.sub(r"^\$ |(?<=\w)\.$", "", value)]


def split_title(title: str) -> list[str]:
    """Return the title, then each part at its end that has the form of a field."""
    masked = SPAN.sub(lambda span: "`" * len(span[0]), title)
    if (start := _last_bracket(masked)) and field_in(inside := title[start:].rstrip(". ")[1:-1].strip()):
        return [*split_title(title[:start].rstrip(" -–—,;")), *(f"({each})" for each in split_title(inside))]
    for found in _SEPARATED.finditer(masked):
        field = field_in(rest := title[found.end() :]) if found.start() else None
        if field and (field.is_sure or rest.lower().startswith(("depends on", "blocked by"))):
            return [title[: found.start()].rstrip(), *split_title(rest)]
    return [title]


def hides_a_field(title: str) -> bool:
    """In "Add a lint check: `ruff .`" the word belongs to the title, so such a field is never taken."""
    return bool(_UNSEPARATED.search(SPAN.sub("`", title)))


def _last_bracket(text: str) -> int | None:
    """Return where the bracket that ends the text opens."""
    text, depth = text.rstrip(". "), 0
    if opening := {")": "(", "]": "["}.get(text[-1:]):
        for place in reversed(range(len(text))):
            depth += (text[place] == text[-1]) - (text[place] == opening)
            if not depth:
                return place if text[place - 1 : place].isspace() else None
    return None
