"""Finds the newest line in the output of a command that is still printing."""

import codecs
import re
from collections.abc import Collection, Mapping

from loopwright.domain.common.secrets import SHORTEST, mask, mask_values
from loopwright.domain.common.text import printable
from loopwright.domain.verify.output import without_escapes

WIDTH = 200
_KEPT = 8 * 1024
_SHORTEST_PART = 8
_CONTINUING = bytes(range(0x80, 0xC0))  # In UTF-8, no character begins with one of these.

# `services.sh` says what it waits for in an escape code, which the command's result leaves out.
_ASIDE = re.compile(r"\A.*\x1b_loopwright ([^\x1b]*)\x1b\\", re.DOTALL)
_UNFINISHED_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*|[\]_][^\x07\x1b\n]*\x1b?)?\Z")
_TO_THE_MARGIN = re.compile(r"\x1b\[\d*[EFG]")
# An install's script marks its steps, and runners say where they wrote the report that we asked for.
_OURS = re.compile(r"^loopwright: setting up |loopwright-reports")


class NewestLine:
    """Adding costs a copy. All other work is left to `text`, which is seldom asked for."""

    def __init__(self, secrets: Mapping[str, str], until: str = "") -> None:
        """What follows `until` is not the command's own."""
        self._secrets, self._until = _with_their_lines(secrets), until.encode()
        self._longest = max(map(len, self._secrets.values()), default=0)
        self._tail, self._is_cut, self._is_over = b"", False, False
        self._text: str | None = ""

    def add(self, chunk: bytes) -> None:
        if self._is_over:
            return
        tail = self._tail + chunk
        if self._until and (end := tail.find(self._until)) >= 0:
            tail, self._is_over = tail[:end], True
        self._tail, self._text = tail[-_KEPT - self._longest :], None
        self._is_cut |= len(self._tail) < len(tail)

    def text(self) -> str:
        """Return the last line that is not blank, even if it has no end yet, as plain text."""
        if self._text is None:
            lines = (" ".join(line.split()) for line in reversed(self._shown().splitlines()))
            self._text = shortened(next((line for line in lines if line and not _OURS.search(line)), ""))
        return self._text

    def _shown(self) -> str:
        # This decoder holds back a character whose last bytes are still to come.
        text = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(self._tail.lstrip(_CONTINUING))
        text = _UNFINISHED_ESCAPE.sub("", self._masked(text))
        text = _TO_THE_MARGIN.sub("\r", _ASIDE.sub(r"\1\n", text))
        # Taking out escape codes can join the parts of a secret, so it is masked again.
        return mask(self._masked(_after_backspaces(without_escapes(text))))

    def _masked(self, text: str) -> str:
        whole = _without_a_beginning(text, [*self._secrets.values(), self._until.decode()])
        if self._is_cut:  # Read backwards, it may begin a secret too.
            whole = _without_a_beginning(whole[::-1], [each[::-1] for each in self._secrets.values()])[::-1]
        masked = mask_values(whole.encode(errors="surrogateescape"), self._secrets)
        return masked.decode(errors="surrogateescape")


def shortened(line: str) -> str:
    """Keep both ends, since a line of dots grows at its end."""
    head = WIDTH * 2 // 3
    return printable(line if len(line) <= WIDTH else f"{line[:head]}…{line[head + 1 - WIDTH :]}")


def _with_their_lines(secrets: Mapping[str, str]) -> dict[str, str]:
    """One line of a key may be all that is shown of it."""
    found = {name: value for name, value in secrets.items() if len(value) >= SHORTEST}
    return {
        f"line {number} of {name}": line
        for name, value in found.items()
        for number, line in enumerate(value.splitlines(), 1)
        if _SHORTEST_PART <= len(line) < len(value)
    } | found


def _without_a_beginning(text: str, values: Collection[str]) -> str:
    """Hold back an end of the text that the next read may turn into one of these values."""
    sizes = (size for value in values for size in range(1, len(value)) if text.endswith(value[:size]))
    cut = len(text) - max(sizes, default=0)
    for value in values:  # A whole value must stay whole, or it would not be masked.
        if 0 <= (start := text.find(value, max(cut - len(value) + 1, 0))) < cut:
            cut = start + len(value)
    return text[:cut]


def _after_backspaces(text: str) -> str:
    first, *pieces = text.split("\b")
    for piece in pieces:
        first = (first if first.endswith("\n") else first[:-1]) + piece
    return first
