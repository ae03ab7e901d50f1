"""Takes a goal's text from an argument, a file or standard input."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import unix_lines

TextFile = Annotated[
    Path | None, Option("--file", metavar="FILE", help="Read the text from this file; `-` is standard input.")
]

_STDIN = "-"


def given_text(text: str | None, file: Path | None = None) -> str | None:
    """Return the text from whichever source was given, or None if none was."""
    if text is not None and file is not None:
        raise LoopwrightError("Give the text or --file, not both.")
    if text != _STDIN and file is None:
        return text
    from loopwright.adapters.host.files import read_text
    from loopwright.domain.runs.requests import MAX_TEXT

    most_bytes = 4 * MAX_TEXT  # The request counts characters, which take up to four bytes.
    if file is None or str(file) == _STDIN:
        source, text = "Standard input", _read_stdin(most_bytes)
    else:
        source, text = str(file), read_text(file, most_bytes)
    if not text.strip():
        raise LoopwrightError(f"{source} is empty. It should say what you want.")
    return text.strip("\n").rstrip()


def goal_text(text: str | None, file: Path | None = None) -> str:
    if (goal := given_text(text, file)) is None:
        raise LoopwrightError("Give the goal: in quotes, with --file FILE, or as `-` for standard input.")
    return goal


def _read_stdin(most_bytes: int) -> str:
    from loopwright.adapters.host.files import decode

    if sys.stdin is None or sys.stdin.isatty():
        raise LoopwrightError(
            "`-` reads standard input, but nothing is piped in. Pipe the text, or give --file."
        )
    data = sys.stdin.buffer.read(most_bytes + 1)
    if len(data) > most_bytes:
        raise LoopwrightError(f"Standard input is larger than {most_bytes:,} bytes. Shorten it.")
    try:
        return unix_lines(decode(data).text)
    except LoopwrightError as error:
        raise LoopwrightError(f"Standard input: {error}") from None
