"""Splits a patch by file, and cuts it to fit a page."""

import re

from loopwright.domain.common.base import Record

_MOST_FILES, _MOST_LINES, _LINES_A_FILE, _WIDEST = 100, 4000, 600, 400


class FileDiff(Record):
    path: str
    added: int
    removed: int
    lines: list[str]
    lines_left_out: int


class Diff(Record):
    files: list[FileDiff] = []
    files_left_out: int = 0
    added: int = 0
    removed: int = 0
    problem: str = ""
    """Why the diff could not be read."""


def by_file(patch: str, share: int = 1) -> Diff:
    """This many diffs `share` the room of one."""
    diff, room = Diff(), _MOST_LINES // share
    for part in re.split(r"(?m)^diff --git ", patch)[1:]:
        names, *lines = part.removesuffix("\n").split("\n")
        start = next((n for n, line in enumerate(lines) if line.startswith("@@")), len(lines))
        head, body = lines[:start], lines[start:]
        added, removed = (sum(line.startswith(sign) for line in body) for sign in "+-")
        diff.added, diff.removed = diff.added + added, diff.removed + removed
        if len(diff.files) == _MOST_FILES // share:
            diff.files_left_out += 1
            continue
        body = [*(line for line in head if not line.startswith(("index ", "--- ", "+++ "))), *body]
        shown = [_narrowed(line) for line in body[: min(room, _LINES_A_FILE)]]
        room -= len(shown)
        counts = {"added": added, "removed": removed, "lines_left_out": len(body) - len(shown)}
        diff.files.append(FileDiff(path=_narrowed(_path(names, head)), lines=shown, **counts))
    return diff


def _path(names: str, head: list[str]) -> str:
    """`names` is the same path twice, unless the file was renamed. A path may hold spaces."""
    renamed = (line.removeprefix("rename to ") for line in head if line.startswith("rename to "))
    return next(renamed, re.sub('^("?)b/', r"\1", names[len(names) // 2 + 1 :]))


def _narrowed(line: str) -> str:
    return line if len(line) <= _WIDEST else f"{line[:_WIDEST]} [… {len(line) - _WIDEST:,} more characters]"
