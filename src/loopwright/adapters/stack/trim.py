"""Copy the Temporal CLI without its UI's dead files: `python -m loopwright.adapters.stack.trim FROM TO`.

The program embeds the scripts and styles of every earlier build of the UI, which make up two thirds of it.
Their names hold a hash of their content, so a browser asks for one only if another file names it. The copy
has holes where the others were, and every other byte in its place. A program that is not laid out as
expected, as on macOS, gets no copy.

The copy's checksum is not the package's. Only the cache's program is ever replaced, and never one that the
user installed.
"""

import mmap
import os
import re
import struct
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

_INDEX = b"assets/local/index.html"
_HASHED = b"assets/local/_app/immutable/"
_FILE_NAME = re.compile(rb"(?<![\w.-])[\w.-]+\.\w+")

_ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_ELF_HEADER = struct.Struct("<32xQ14xHH")  # This gives the offset, size and number of segment headers.
_SEGMENT = struct.Struct("<I4xQQ8xQ")  # This gives a segment's type, offset, address and size.
_LOADED = 1
_GO_STRING = struct.Struct("<QQ")
_GO_SLICE = struct.Struct("<QQQ")
_GO_EMBEDDED_FILE = struct.Struct("<QQQQ16x")  # It has a name, its content and a hash.
_LONGEST_STRING = 1024

Program = bytes | mmap.mmap


def dead_spans(program: Program) -> list[range]:
    """Return where the content lies of the files that no page can ask for, in order."""
    files = embedded_files(program)
    live: list[range] = []
    unnamed = defaultdict[bytes, list[range]](list)
    for path, span in files.items():
        (unnamed[path.rpartition(b"/")[2]] if path.startswith(_HASHED) else live).append(span)
    for span in live:  # The list grows as files are reached.
        for name in set(_FILE_NAME.findall(program[span.start : span.stop])):
            live += unnamed.pop(name, [])
    # Go stores equal contents once, so a dead file may share its place with a live one, or a short string.
    dead = {span for span in files.values() if len(span) > _LONGEST_STRING} - set(live)
    return sorted(dead, key=lambda span: span.start)


def embedded_files(program: Program) -> dict[bytes, range]:
    """Read the table of the `embed.FS` that holds the UI. Return nothing if there is no such table."""
    if program[: len(_ELF_64_LITTLE_ENDIAN)] != _ELF_64_LITTLE_ENDIAN:
        return {}
    first, size, count = _ELF_HEADER.unpack_from(program)
    headers = (_SEGMENT.unpack_from(program, first + n * size) for n in range(count))
    segments = [(offset, address, size) for kind, offset, address, size in headers if kind == _LOADED]

    def address_of(at: int) -> int:
        found = (address + at - offset for offset, address, size in segments if 0 <= at - offset < size)
        return next(found, 0)

    def span(at: int, length: int) -> range:
        starts = (offset + at - address for offset, address, size in segments if 0 <= at - address < size)
        return range(start := next(starts), start + length) if length else range(0)

    for name_at in _places(program, _INDEX):
        for entry in _places(program, _GO_STRING.pack(address_of(name_at), len(_INDEX))):
            # The entries follow a slice that points to the first of them.
            for start in range(entry, _GO_SLICE.size, -_GO_EMBEDDED_FILE.size):
                address, length, capacity = _GO_SLICE.unpack_from(program, start - _GO_SLICE.size)
                end = start + length * _GO_EMBEDDED_FILE.size
                if address == address_of(start) and length == capacity and entry < end:
                    rows = _GO_EMBEDDED_FILE.iter_unpack(program[start:end])
                    spans = ((span(*row[:2]), span(*row[2:])) for row in rows)
                    return {program[name.start : name.stop]: content for name, content in spans}
    return {}


def _places(program: Program, wanted: bytes) -> Iterator[int]:
    at = -1
    while (at := program.find(wanted, at + 1)) >= 0:
        yield at


def trim(source: Path, target: Path) -> None:
    with source.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as program:
        if not (dead := dead_spans(program)):
            return
        with target.open("wb") as copy, memoryview(program) as view:
            starts, ends = [0, *(span.stop for span in dead)], [*(span.start for span in dead), len(program)]
            for start, end in zip(starts, ends, strict=True):
                if any(view[start:end]):  # A page is a hole only if not even the padding is written.
                    copy.seek(start)
                    copy.write(view[start:end])
            copy.truncate(len(program))
            copy.flush()
            os.fsync(copy.fileno())
    target.chmod(source.stat().st_mode)


if __name__ == "__main__":
    trim(*map(Path, sys.argv[1:]))
