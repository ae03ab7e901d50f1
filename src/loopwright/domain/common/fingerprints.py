"""Recognises a secret in a text without keeping the secret."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Self
from zlib import crc32

from loopwright.domain.common.text import digest

_START, _HINTS = 4, 1024
_LINE = re.compile(r"^\d{1,4} \d{1,9} \w+ [0-9a-f]{32}$", re.MULTILINE)


class Fingerprint(str):
    """Stands for a value of four characters or more, among the values that `mask` takes.

    Its fields are a hint, the value's length, a salt, and the salted hash. The hint is ten bits of a hash of
    the value's start, and spares a search from hashing at every place in a text.
    """

    @classmethod
    def of(cls, value: str, salt: str) -> Self:
        return cls(f"{_hint(value[:_START])} {len(value)} {salt} {_hash(value, salt)}")

    @classmethod
    def all_in(cls, lines: str) -> list[Self]:
        return [cls(line) for line in _LINE.findall(lines)]


def resolved(values: Iterable[str], text: str) -> set[str]:
    """Replace each fingerprint among `values` with its value if `text` shows that, and else drop it."""
    plain = set()
    wanted: dict[int, dict[tuple[int, str], set[str]]] = defaultdict(lambda: defaultdict(set))
    for value in values:
        if isinstance(value, Fingerprint):
            hint, length, salt, hashed = value.split()
            wanted[int(hint)][int(length), salt].add(hashed)
        else:
            plain.add(value)
    for start in range(len(text)) if wanted else ():
        for (size, salt), hashes in wanted.get(_hint(text[start : start + _START]), {}).items():
            if _hash(part := text[start : start + size], salt) in hashes:
                plain.add(part)
    return plain


def _hint(start: str) -> int:
    return crc32(start.encode(errors="surrogatepass")) % _HINTS


def _hash(value: str, salt: str) -> str:
    return digest(salt, value, length=32)
