"""Reads the commands and scenes in a criterion, such as `(run: …)`, `(serve: …)` and `Check: …`."""

import re
from typing import Any, NamedTuple

from loopwright.domain.common.base import parse
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.verify.scenes import Scene, stays_inside

MARKER = re.compile(r"\(\s*[*_]{0,2}(run|measured?(?:\s+(?:via|by|with))?)[*_]{0,2}\s*:(?:\*\*)?", re.I)
SPAN = re.compile(r"(?<!`)(`{1,3})(?!`)(.+?)(?<!`)\1(?!`)")
_CODE = r"(?P<span>(?<!`)(?P<ticks>`{1,3})[^`]+(?P=ticks))"
_QUOTES = {'"': '"', "'": "'", "“": "”", "‘": "’"}
_STRAIGHT = {"“": '"', "”": '"', "‘": "'", "’": "'", "\xa0": " "}
_PROGRAM = re.compile(
    r"(?:! )?(?:\w+=\S+ )*(?:\.{0,2}/\S+|[\w/-]+\.sh|python[\d.]*|pytest|uvx?|poetry|tox|ruff|mypy"
    r"|node|npm|npx|pnpm|yarn|cargo|go (?:test|vet|build|run)|make(?! (?:sure|certain))|mvn|gradle|dotnet"
    r"|git|grep|rg|cat|head|tail|wc|ls|du|curl|bash|sh"
    r"|[a-z][\w./-]*(?: [\w./-]+)? --?[a-zA-Z]\S*)(?: |$)"
)
_FILE_NAME = re.compile(r"[\w./-]+\.(?:md|rst|txt|json|toml|ya?ml|csv|html)|\w+\(\)|--?[\w-]+")

SCENE = re.compile(r"\(\s*[*_]{0,2}(serve|draw)[*_]{0,2}\s*:(?:\*\*)?", re.I)
_PART = re.compile(
    r"\(\s*[*_]{0,2}(serve|draw|path|viewports?|ready|port|image|reference)[*_]{0,2}\s*:(?:\*\*)?", re.I
)


class CriterionCommand(NamedTuple):
    text: str
    measured: bool


def take_commands(text: str, line: int) -> tuple[str, list[CriterionCommand]]:
    words, brackets = take_brackets(MARKER, text, line)
    return words, [CriterionCommand(command, measured=name != "run") for name, command in brackets]


def take_brackets(marker: re.Pattern[str], text: str, line: int) -> tuple[str, list[tuple[str, str]]]:
    """Return the words without the brackets that `marker` opens, and the name and content of each."""
    words, brackets, position = "", [], 0
    while match := re.compile(f"{marker.pattern}|{_CODE}", re.I).search(text, position):
        if match["span"]:
            words += text[position : match.end()]
            position = match.end()
            continue
        content, end = _until_closed(text, match, line)
        if not content:
            what = "command" if marker is MARKER else "value"
            raise LoopwrightError(f"Line {line}: `{match[0]})` has no {what}. Add one, or remove it.")
        brackets.append((match[1].lower(), content))
        words += text[position : match.start()].rstrip()
        position = end
    return " ".join((words + text[position:]).split()), brackets


def unquote_marker(text: str) -> str:
    """Unquote a whole marker that ends an item. Elsewhere, a marker set as code is only a mention."""
    before, tick, marker = text.removesuffix("`").rpartition("`")
    return before + marker if tick and text.endswith(")`") and MARKER.match(marker) else text


def is_program(words: str) -> bool:
    """Tell whether the words begin as a command does: with a known program, a path, or a flag."""
    return bool(_PROGRAM.match(words))


def command_in(words: str) -> str | None:
    """Find the command after a label: all the words if they read as one, or else a code span."""
    if is_program(words):
        return words
    spans = (span[2].strip() for span in SPAN.finditer(words))
    return next((span for span in spans if span and not _FILE_NAME.fullmatch(span)), None)


def bare(command: str) -> str:
    """Strip the backticks that set a command as code."""
    span = SPAN.match(command)
    return span[2].strip() if span and span.end() == len(command) else command


def _until_closed(text: str, marker: re.Match[str], line: int) -> tuple[str, int]:
    """Read to the closing bracket as a shell would, so that quoted brackets do not count."""
    start = marker.end()
    opening = len(text) - len(text[start:].lstrip())
    if (span := SPAN.match(text, opening)) and (close := re.match(r"\s*\)", text[span.end() :])):
        return span[2].strip(), span.end() + close.end()
    command, depth, quote, position = "", 0, "", start
    while position < len(text):
        char = text[position]
        position += 1
        if char == "\\" and quote != "'":
            command += text[position - 1 : position + 1]
            position += 1
            continue
        if quote:
            if char == _QUOTES[quote]:
                quote, char = "", _STRAIGHT.get(char, char)
        elif char in _QUOTES or char == "\xa0":
            # A word processor's quotes and spaces would reach the shell as part of a word.
            quote, char = char.strip(), _STRAIGHT.get(char, char)
        elif char == "(":
            depth += 1
        elif char == ")" and depth:
            depth -= 1
        elif char == ")" and not re.search(r"(?:^\s*|[;&|] *|do )case \S+ in (?!.*\besac\b)", command):
            return command.strip() if command.strip("` ") else "", position
        command += char
    missing = f"the quote {quote} in its command" if quote else "its bracket"
    raise LoopwrightError(f"Line {line}: a `({marker[1]}:` is never closed. Close {missing}.")


def sets_a_scene(text: str, line: int) -> bool:
    return bool(take_brackets(SCENE, text, line)[1])


def take_scene(text: str, line: int, above: list[tuple[str, int]]) -> tuple[str, Scene | None]:
    """Split off the scene, which inherits from the headings `above`. With no command, there is none."""
    sources = [*above, (text, line)]
    if not any(sets_a_scene(*source) for source in sources):
        return text, None
    fields: dict[str, Any] = {}
    for source in sources:
        words, brackets = take_brackets(_PART, *source)
        own = {name.replace("viewports", "viewport"): value for name, value in brackets}
        if len(own) < len(brackets):
            raise LoopwrightError(f"Line {source[1]}: a bracket is given twice. Write a criterion for each.")
        fields = own if "draw" in own or ("serve" in own and "draw" in fields) else fields | own
    if sizes := fields.pop("viewport", None):
        fields["viewports"] = re.split(r"[\s,]+", re.sub(r"\s*([xX×])\s*", r"\1", sizes).strip(" ,"))
    if not stays_inside(fields.get("reference", "")):
        raise LoopwrightError(f"Line {line}: give `reference` from the repository's root, and inside it.")
    try:
        return words, parse(Scene, **fields)
    except LoopwrightError as error:
        raise LoopwrightError(f"Line {line}: {error}") from None


def without_scene(heading: str) -> str:
    return _PART.split(heading)[0] if SCENE.search(heading) else heading
