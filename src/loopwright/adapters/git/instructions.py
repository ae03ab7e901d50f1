"""Reads a project's instructions from a commit, and the owner's personal ones from their checkout."""

import contextlib
import functools
import os
import posixpath
from collections.abc import Iterable
from pathlib import Path

from loopwright.adapters.git.command import Git
from loopwright.adapters.host.files import decode, read_text
from loopwright.domain.agent.instruction_files import (
    PERSONAL_FILES,
    Files,
    Instructions,
    find_instructions,
    instruction_folders,
)
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.secrets import mask

_LARGEST_FILE = 1_000_000
_LINK, _SUBMODULE = "120000", "160000"


def read_instructions(git: Git, commit: str, start: str, checkout: Path | None) -> Instructions:
    """This blocks. Without a `checkout`, only the commit is read."""
    rows = git.entries("ls-tree", "-r", "-z", "--end-of-options", commit)
    pairs = (row.decode(errors="replace").split("\t", 1) for row in rows)
    entries = {path: facts.split() for facts, path in pairs if not facts.startswith(_SUBMODULE)}
    links = {path for path, (mode, *_) in entries.items() if mode == _LINK}
    above = {"/".join(start.split("/")[:depth]) for depth in range(start.count("/") + 2)}
    personal = _personal(checkout, above | instruction_folders(entries)) if checkout else {}

    @functools.cache
    def read(path: str) -> str:
        if path not in entries:
            return personal[path]
        with git.stream("cat-file", "blob", entries[path][2]) as output:
            data = output.read(_LARGEST_FILE + 1)
        if len(data) > _LARGEST_FILE:
            raise LoopwrightError(f"It is larger than {_LARGEST_FILE:,} bytes.")
        return data.decode(errors="replace") if path in links or not data else decode(data).text

    return find_instructions(Files(entries.keys() | personal.keys(), links, read), start)


def _personal(checkout: Path, folders: Iterable[str]) -> dict[str, str]:
    """People note passwords in these files, so those are masked. A link could lead to any secret."""
    found = {}
    for name in (posixpath.join(folder, name) for folder in folders for name in PERSONAL_FILES):
        with contextlib.suppress(LoopwrightError, OSError):
            if (checkout / name).is_file() and os.path.realpath(checkout / name) == str(checkout / name):
                found[name] = mask(read_text(checkout / name, _LARGEST_FILE))
    return found
