"""Bytes to text and back, in whatever encoding an editor saved them."""

import codecs
import re
from contextlib import suppress
from dataclasses import dataclass

from loopwright.domain.common.errors import LoopwrightError

# UTF-32 comes first, because its little-endian mark starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_CONTROL = re.compile("[\x00-\x08\x0e-\x19\x1c-\x1f]")
_NOT_TEXT = "It is not text in UTF-8, UTF-16 or Windows-1252. Save it as plain text in UTF-8."


@dataclass(frozen=True)
class Decoded:
    text: str
    encoding: str
    bom: bytes = b""

    def encode(self, new_text: str) -> bytes:
        """In the file's own encoding, or in UTF-8 if that cannot hold the new text."""
        try:
            return self.bom + new_text.encode(self.encoding)
        except UnicodeEncodeError:
            return new_text.encode("utf-8", "replace")


def decode(data: bytes) -> Decoded:
    bom = next((mark for mark in _MARKS if data.startswith(mark)), b"")
    if bom:
        encodings = [_MARKS[bom]]
    elif b"\0" in data:
        even, odd = data[0::2].count(0), data[1::2].count(0)
        encodings = ["utf-16-le", "utf-16-be"] if odd >= even else ["utf-16-be", "utf-16-le"]
    else:
        encodings = ["utf-8", "cp1252"]
    for encoding in encodings:
        with suppress(UnicodeDecodeError):
            text = data[len(bom) :].decode(encoding)
            guessed_wide = not bom and encoding.startswith("utf-16")
            if not _is_binary(text) and (not guessed_wide or _is_writing(text)):
                return Decoded(text, encoding, bom)
    raise LoopwrightError(_NOT_TEXT)


def unix_lines(text: str) -> str:
    return re.sub(r"\r\r?\n|[\r\u2028\u2029]", "\n", text.removeprefix("\ufeff"))


def _is_binary(text: str) -> bool:
    return "\0" in text or len(_CONTROL.findall(text)) > 1 + len(text) // 100


def _is_writing(text: str) -> bool:
    """Almost any bytes decode as UTF-16, so ask for what text has: ASCII, or lines of real characters."""
    if len(text.encode("ascii", "ignore")) * 2 >= len(text):
        return True
    return ("\n" in text or "\r" in text) and "".join(text.split()).isprintable()
