"""Reads which filter the attributes of an index or a commit give each file. Every call blocks."""

import contextlib
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from loopwright.adapters.git.command import Git, readable
from loopwright.adapters.git.reading import file_tree
from loopwright.adapters.git.staging import Entry

ATTRIBUTES = b".gitattributes"
_EVERYWHERE = f":(top,glob)**/{ATTRIBUTES.decode()}"
_CONVERTING = ("filter", "text", "crlf", "eol", "ident", "working-tree-encoding")
_STATES = {"set": "{}", "unset": "-{}", "unspecified": "!{}"}


class Attributes(NamedTuple):
    filter: str
    line: str
    """This sets every attribute that converts a file, as in .gitattributes."""


def attribute_lines(mirror: Git, commit: str) -> bytes:
    if not any(path.endswith(ATTRIBUTES.decode()) for path in file_tree(mirror, commit).entries):
        return b""
    return os.fsencode(mirror.attempt("grep", "-h", "--text", "-e", "", commit, "--", _EVERYWHERE) or "")


def filters_of(git: Git, names: Iterable[bytes]) -> dict[bytes, str]:
    """Name the filter, by git's index, of those files that have one."""
    fields = _ask(git, names, "filter")
    pairs = zip(fields[::3], map(readable, fields[2::3]), strict=True)
    return {name: value for name, value in pairs if value not in _STATES}


def attributes_of(git: Git, names: Iterable[bytes]) -> dict[bytes, Attributes]:
    """Return the attributes, by git's index, of those files that have a filter."""
    filters, words = filters_of(git, names), defaultdict(list)
    fields = _ask(git, filters, *_CONVERTING)
    for name, key, value in zip(fields[::3], fields[1::3], map(readable, fields[2::3]), strict=True):
        words[name].append(_STATES.get(value, "{}={}").format(key.decode(), value))
    return {name: Attributes(value, " ".join(words[name])) for name, value in filters.items()}


def replaced_attributes(git: Git, commit: str) -> dict[bytes, Entry]:
    """Return the commit's entries for the .gitattributes that differ in the index. A new one's removes it."""
    fields = git.entries("diff-index", "--cached", "--raw", "-z", "--no-renames", commit, "--", _EVERYWHERE)
    rows = zip(fields[::2], fields[1::2], strict=True)
    return {name: Entry(*row[1:].decode().split()[:3:2]) for row, name in rows}


@contextlib.contextmanager
def index_of(git: Git, commit: str, within: Path | None = None) -> Iterator[Git]:
    """Give a git whose index holds the commit."""
    with tempfile.TemporaryDirectory(dir=within) as folder:
        git = git.using(GIT_INDEX_FILE=Path(folder, "index"))
        git("read-tree", "--end-of-options", commit)
        yield git


def _ask(git: Git, names: Iterable[bytes], *attributes: str) -> list[bytes]:
    if not (asked := b"\0".join(names)):
        return []
    return git.raw("check-attr", "--cached", "-z", "--stdin", *attributes, stdin=asked).split(b"\0")[:-1]
