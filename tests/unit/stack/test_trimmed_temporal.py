"""The fetched Temporal CLI is kept without the files of its UI that no page names."""

import os
import struct
from pathlib import Path

import pytest

from loopwright.adapters.stack import tools
from loopwright.adapters.stack.tools import TEMPORAL, find_temporal
from loopwright.adapters.stack.trim import trim
from loopwright.settings import Settings

ADDRESS = 0x400000
HASHED = "assets/local/_app/immutable/"
PADDING = b" " * 2000
FILES = {
    "assets/local/index.html": b'import("/_app/immutable/entry/app.B-1_x.js")' + PADDING,
    HASHED + "entry/app.B-1_x.js": b'import "../chunks/new.js"; ["../assets/new.css"]' + PADDING,
    HASHED + "chunks/new.js": b'import "../entry/app.B-1_x.js"' + PADDING,
    HASHED + "assets/new.css": b"body {}" + PADDING,
    HASHED + "assets/same.css": b"body {}" + PADDING,
    HASHED + "entry/app.old.js": b'import "../chunks/new.js"; import "../chunks/old.js"' + PADDING,
    HASHED + "chunks/old.js": b"x" * 1_000_000,
    HASHED + "chunks/short.js": b"export {}",
    HASHED: b"",
}
DEAD = {HASHED + "entry/app.old.js", HASHED + "chunks/old.js"}


def go_program(files):
    """An ELF file of one segment, with an `embed.FS` laid out as Go's compiler does."""
    body = bytearray(b"\x7fELF\x02\x01".ljust(32, b"\0") + struct.pack("<Q14xHH6x", 64, 56, 1) + bytes(56))
    places = {b"": 0}
    for data in (*map(str.encode, files), *files.values()):
        if data not in places:
            places[data] = ADDRESS + len(body)
            body += data
    body += struct.pack("<QQQ", ADDRESS + len(body) + 24, len(files), len(files))
    for name, data in reversed(files.items()):
        body += struct.pack("<QQQQ16x", places[name.encode()], len(name), places[data], len(data))
    struct.pack_into("<I4xQQ8xQ", body, 64, 1, 0, ADDRESS, len(body))
    return bytes(body)


def test_only_the_files_that_no_page_reaches_become_holes(tmp_path):
    expected = whole = go_program(FILES)
    (tmp_path / "whole").write_bytes(whole)
    trim(tmp_path / "whole", tmp_path / "trimmed")
    for name in DEAD:
        expected = expected.replace(FILES[name], bytes(len(FILES[name])))
    assert (tmp_path / "trimmed").read_bytes() == expected
    assert (tmp_path / "trimmed").stat().st_blocks * 512 < len(whole) / 10


@pytest.mark.parametrize("program", [b"\xcf\xfa\xed\xfe" + PADDING, go_program({HASHED + "a.js": PADDING})])
def test_a_program_of_another_layout_gets_no_copy(tmp_path, program):
    (tmp_path / "whole").write_bytes(program)
    trim(tmp_path / "whole", tmp_path / "trimmed")
    assert not (tmp_path / "trimmed").exists()


def test_the_fetched_program_is_trimmed(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    program = find_temporal(Settings(cache=os.environ["LOOPWRIGHT_CACHE"]))
    assert program.stat().st_blocks * 512 < 240e6


@pytest.fixture
def earlier_cache(tmp_path, monkeypatch):
    """What an earlier version left, whose fetch was killed just before it had cleaned up."""
    monkeypatch.setenv("PATH", str(tmp_path))
    prefix = tmp_path / "tools" / f"{TEMPORAL.package}-{TEMPORAL.version}"
    Path(f"{prefix}.partial/packages").mkdir(parents=True)
    (prefix / "bin").mkdir(parents=True)
    (prefix / "bin/temporal").write_bytes(go_program(FILES))
    return prefix / "bin/temporal"


@pytest.mark.parametrize("copy_works", [True, False])
def test_an_earlier_cache_is_trimmed_in_place_if_the_copy_works(earlier_cache, monkeypatch, copy_works):
    tried = []

    def probe(path):
        tried.append(path)
        return None if copy_works or path == earlier_cache else "it crashed"

    monkeypatch.setattr(tools, "_probe_temporal", probe)
    for _ in range(2):
        assert find_temporal(Settings(cache=earlier_cache.parents[3])) == earlier_cache
    assert tried[1:] == [earlier_cache] * 2
    assert (earlier_cache.read_bytes() != go_program(FILES)) == copy_works
    assert not list(earlier_cache.parents[2].glob("*.partial"))


def test_a_cache_that_cannot_be_written_is_used_as_it_is(earlier_cache, monkeypatch):
    monkeypatch.setattr(tools, "_probe_temporal", lambda _: None)
    Path(f"{earlier_cache.parents[1]}.lock").mkdir()  # Not even root can take this lock.
    assert find_temporal(Settings(cache=earlier_cache.parents[3])).read_bytes() == go_program(FILES)
