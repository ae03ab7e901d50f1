"""Finds secrets in a file's content, with the rules that Kingfisher ships.

Only its offline scanner is used, so nothing is sent to a provider to be verified. It is given neither a
path nor a policy, so no file name, comment or configuration in a repository can exempt a secret.
"""

import codecs
import functools
import re
import threading
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, NamedTuple

from loopwright.domain.common.secrets import SAMPLE_JWT, SHORTEST, guess_secrets, looks_random
from loopwright.domain.common.text import unix_lines
from loopwright.settings import load_settings

if TYPE_CHECKING:
    from kingfisher_sdk import Finding, Scanner

_BLOCK, _SAMPLE = 4 * 2**20, 4096
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# Most small edits have nothing in the shape of a key or a login, and so never wait for the rules to load.
_WORTH_SCANNING = re.compile(r"\b(?=\w{8})[A-Za-z_]*\d|[A-Za-z]{20}|:[^\s:]+@|curl", re.ASCII)
_LOCAL_HOST = re.compile(
    r"[^.]*|(?:127\.[\d.]+|0\.0\.0\.0|host\.docker\.internal|.*\.(?:localhost|test)"
    r"|(?:.*\.)?example\.\w+)(?::\d+)?"
)
_LOADING = threading.Lock()


class Match(NamedTuple):
    line: int
    kind: str
    value: str


def text_blocks(file: IO[bytes]) -> Iterator[str]:
    """Yield a file's text in bounded pieces that end with a line, and nothing for binary data."""
    data = file.read(_SAMPLE)
    is_binary = b"\0" in data and as_text(data).count("\ufffd") > len(data) / 5
    if data.startswith(b"\x7fELF") or (is_binary and not data.startswith(_UTF16_MARKS)):
        return
    while data := data + file.read(_BLOCK) + file.readline(_BLOCK):
        yield as_text(data)
        data = b""


def as_text(data: bytes) -> str:
    """Secrets are ASCII, so without its NUL bytes, UTF-16 or UTF-32 reads as any other encoding does."""
    return unix_lines(data.replace(b"\0", b"").decode(errors="replace")).lstrip("\ufffd")


def scan(text: str, in_credentials: bool = False) -> list[Match]:
    """Return one match for each line on which a secret begins."""
    by_line: dict[int, Match] = {}
    for match in (*_by_rules(text), *_by_guess(text, in_credentials)):
        by_line.setdefault(match.line, match)
    return sorted(by_line.values())


def _by_rules(text: str) -> Iterator[Match]:
    if not _WORTH_SCANNING.search(text):
        return
    with _LOADING:
        scanner = _scanner()
    data = text.encode()
    for finding in filter(_is_secret, scanner.scan(data)):
        where = finding.location
        as_written = data[where["start_offset"] : where["end_offset"]].decode(errors="replace")
        yield Match(where["line"], re.split("[./]", finding.rule_id)[-1], as_written)


def _is_secret(finding: "Finding") -> bool:
    """A simple password for a local host, as in postgres://app:app@db, is for development."""
    host = finding.captures.get("host")
    is_local = bool(_LOCAL_HOST.fullmatch(host)) if host is not None else "curl" in finding.rule_id
    if (is_local and not looks_random(finding.secret.rpartition(":")[2])) or SAMPLE_JWT in finding.secret:
        return False
    return finding.visible and finding.confidence != "low" and len(finding.secret) >= SHORTEST


def _by_guess(text: str, in_credentials: bool) -> Iterator[Match]:
    line, counted_to = 1, 0
    for start, kind, value in sorted(guess_secrets(text, in_credentials)):
        line, counted_to = line + text.count("\n", counted_to, start), start
        yield Match(line, kind, value)


@functools.cache
def _scanner() -> "Scanner":
    """Compiling the rules takes seconds, so they are kept in the cache."""
    from kingfisher_sdk import Rules, Scanner

    return Scanner(Rules(cache_dir=load_settings().cache / "secret-rules"))
