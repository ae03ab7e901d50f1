"""Finds words that look meant as a command, but are not spelt as one.

They are never run, since `(check: git history is tidy)` is prose, and only the author can tell.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from loopwright.domain.verify.rubrics.commands import SPAN, is_program

_LONGEST = 1000
"""No more than this is read after a label, so that a long line of labels stays quick."""

_SAYS_COMMAND = r"(?:(?:run|test|check|shell)[ _-])?(?:commands?|cmd)|exec(?:ute[sd]?)?|run(?:s|ning)?"
_LABEL = (
    rf"(?P<label>(?P<plainly>{_SAYS_COMMAND})|check(?:s|ed)?|test(?:s|ed)?|verif(?:y|ie[sd]|ication)"
    r"|validat(?:e[sd]?|ion)|measure(?:[sd]|ment)?|assert|shell|bash|sh|script|serve|draw)"
    r"(?: (?:by|via|with|using)(?: running)?)?[*_`]*"
)
_COLON = r"\s*[:：](?:\*\*|__)?\s*"
_DASH = r"\s*(?:[–—→;]|=>?(?=\s)|(?<=\s)(?:--?>?(?=\s)|=))\s*"
_BRACKETED = re.compile(
    rf"(?:(?<!\w)[(\[{{<]|[（【]|\((?=\w+[:：]))\s*[*_`]*{_LABEL}"
    rf"(?:(?P<mark>[)\]]?{_COLON}|{_DASH})|[)\]]?\s+|(?=`))",
    re.I,
)
_BARE = re.compile(rf"(?<![\w/.-])[*_]{{0,3}}{_LABEL}(?:{_COLON}|{_DASH})", re.I)
_ANY_LABEL = re.compile(
    r"[(\[]\s*(?:(?P<run>(?:run|command)(?= (?!line)))|(?!serve|draw)\w+(?: \w+)?\s*:)\s*(?P<words>[^)\]]*)",
    re.I,
)
ENDS_IN_A_LABEL = re.compile(r"\b(?:Command|Cmd|Test|Verify)[*_]*:[*_]*$")
_CLOSING = re.compile(r"[)\]}>）】]")
_ENGLISH = re.compile(
    r"(?<!\S)(?:the|an?(?= )|it|its|this|that|these|them|to|of|on|in|at|by|as|for|from|with|without"
    r"|under|if|when|and|or|not|is|are|once|twice|times?|again|first|last|each|every|both|before|after"
    r"|\w+ly)(?![^\s,])",
    re.I,
)


@dataclass(frozen=True)
class Slip:
    opening: str
    """The bracket and the label, as they were written."""
    words: str
    evident: bool = False
    """It can hardly be prose, so it counts even in text that is not otherwise a criterion."""


def slips_in(text: str, taken: list[str]) -> Iterator[Slip]:
    """`text` has had its well-spelt brackets removed, and `taken` are the commands that were read."""
    code = {place: span for span in SPAN.finditer(text) for place in range(span.start() + 1, span.end())}
    for match in _BRACKETED.finditer(text):
        rest = text[match.end() : match.end() + _LONGEST]
        words = _CLOSING.split(rest)[0].strip()
        if span := code.get(match.start()):
            if match["mark"] and span[2].startswith(match[0]) and _is_command(words):
                yield Slip(match[0], words)
        elif match["mark"] and words:
            ends = not rest.removeprefix(words).strip(")]}>）】 .:")
            yield Slip(match[0], words, evident=_is_command(words) or (ends and bool(match["plainly"])))
        elif _is_command(words) or _may_be_a_command(match["label"].lower(), words):
            yield Slip(match[0], words, evident=_is_command(words) and not _is_prose(words))
    for match in _BARE.finditer(text):
        words, in_code = text[match.end() : match.end() + _LONGEST], match.start() in code
        was_read = any(words.lstrip("` ").startswith(command[: _LONGEST // 2]) for command in taken)
        labels_one = match["label"] in ("Command", "Cmd") or (match["plainly"] and SPAN.match(words))
        if not (in_code or was_read) and (labels_one or _is_command(words)):
            yield Slip(match[0], words)


def may_hold_a_command(words: str) -> bool:
    """Tell whether a bracket that is read as prose is worth a warning."""
    return any(match["run"] or is_program(match["words"]) for match in _ANY_LABEL.finditer(words))


def _is_command(words: str) -> bool:
    span = SPAN.match(words)
    return is_program(span[2].strip() if span else _CLOSING.split(words)[0].strip("`"))


def _may_be_a_command(label: str, words: str) -> bool:
    """Judge the words after a label with no colon, when they name no program that is known."""
    if label in ("run", "cmd", "exec"):
        return bool(words) and not _is_prose(words)
    return bool(re.fullmatch(r"`[^`]+ [^`]+`|--?[a-zA-Z].*", words))


def _is_prose(words: str) -> bool:
    words = SPAN.sub("x", words)
    return bool(_ENGLISH.search(words)) and not re.search(r"[|&$]", words)
