"""Shapes untrusted text that people and models wrote."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from loopwright.domain.common.errors import LoopwrightError

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_URL = re.compile(r"(?:https?|ssh|git|file)://|\w[\w.-]*@[\w.-]+:")
_ENTERED_PATH = re.compile(r"(?<=\bcd )[\w@.+/-]{2,}/(?=[\w@.+-]+ (?:&&|\|\|))")

StyledLine = tuple[str, str]
"""A line for the terminal: its text, and its style."""


def printable(text: str) -> str:
    """Remove whatever a terminal would obey instead of show."""
    return _CONTROL.sub("\ufffd", _COLOUR.sub("", text).replace("\r\n", "\n"))


def unix_lines(text: str) -> str:
    return re.sub(r"\r\r?\n|[\r\u2028\u2029]", "\n", text.removeprefix("\ufeff"))


def one_line(text: str, width: int = 100) -> str:
    line = printable(" ".join(text[: width * 20].split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def short_command(text: str, width: int = 100) -> str:
    """Fit a command on one line. The path that it first changes to gives way before the rest does."""
    return one_line(text if len(text) <= width else _ENTERED_PATH.sub("…/", text, count=1), width)


def first_paragraph(text: str, width: int) -> str:
    return one_line(text.strip().partition("\n\n")[0], width)


def clip(text: str, limit: int, ref: str | None = None) -> str:
    """Keep both ends, since errors sit at either, and say what is missing and how to read it."""
    if len(text) <= limit:
        return text
    head, tail = limit // 2, limit - limit // 2
    how = f'; read them with read_output(id="{ref}", offset={head})' if ref else ""
    return f"{text[:head]}\n[… {len(text) - limit:,} characters left out{how} …]\n{text[-tail:]}"


def spaced_tokens(code: str) -> str:
    """Spell code so that it is found in longer code only as whole tokens, whatever their spacing."""
    return " ".join(("", *re.findall(r"\w+|\S", code.replace("'", '"')), ""))


def map_strings(change: Callable[[str], str], value: Any) -> Any:
    """Change each string in a value such as JSON holds, but not the keys."""
    if isinstance(value, dict):
        return {key: map_strings(change, each) for key, each in value.items()}
    if isinstance(value, list):
        return [map_strings(change, each) for each in value]
    return change(value) if isinstance(value, str) else value


def digest(*parts: object, length: int = 16) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:length]


def slug(text: str, width: int = 60) -> str:
    """Make text safe as a folder name and as part of a git ref."""
    return re.sub(r"[^A-Za-z0-9_]+", "-", text)[:width].strip("-") or "run"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def dollars(amount: float) -> str:
    return f"${amount:.2f}" if amount >= 0.1 or amount == 0 else f"${amount:.4f}"


def is_url(repo: str) -> bool:
    if re.match(r"https?://[^/]*@|\w+://[^/]*:[^/]*@", repo):
        raise LoopwrightError(
            "A URL is stored with its run, so it may hold no token. Use a credential helper or SSH."
        )
    return bool(_URL.match(repo))


def refuse_url(repo: str) -> str:
    if is_url(repo):
        raise LoopwrightError(f"This needs a checkout, and {repo} is a URL. Clone it, and work there.")
    return repo


def with_full_stop(reason: str) -> str:
    """An exception's message or a person's note may lack one, and other sentences follow a reason."""
    reason = reason.rstrip()
    return reason if not reason or reason.endswith((".", "!", "?")) else f"{reason}."


def table_lines(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[StyledLine]:
    cells = [list(map(str, row)) for row in (headings, *rows)] if rows else []
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        yield line.rstrip(), "" if number else "bold"
