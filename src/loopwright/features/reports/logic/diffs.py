"""Splits a patch by file and into numbered rows, and cuts it to fit a page."""

import codecs
import re
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import Field

from loopwright.domain.common.base import Record

_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@ ?(.*)", re.DOTALL)
_MODES = {
    "100644": "not executable",
    "100755": "executable",
    "120000": "symbolic link",
    "160000": "submodule",
}
_OPEN_LINES, _OPEN_LINES_A_FILE = 1500, 500
_MOST_CHARACTERS = 3_000_000

RowKind = Literal["same", "added", "removed", "hunk", "note"]
_KINDS: dict[str, RowKind] = {"+": "added", "-": "removed"}


@dataclass(frozen=True)
class Room:
    """How much of a diff is shown."""

    files: int = 100
    lines: int = 4000
    lines_a_file: int = 600
    width: int = 400

    def shared_by(self, diffs: int) -> "Room":
        return replace(self, files=self.files // diffs, lines=self.lines // diffs)


IN_A_REPORT, WHOLE = Room(), Room(files=500, lines=20_000, lines_a_file=5000, width=2000)


@dataclass(slots=True)
class Row:
    kind: RowKind
    text: str
    """The line without its sign and its line ending."""
    old: int | None = None
    new: int | None = None
    crlf: bool = False
    cut: int = 0
    """How many characters are left out at its end."""
    html: str = ""
    """The text, escaped and highlighted."""


class FileDiff(Record):
    path: str
    added: int
    removed: int
    lines: list[str]
    lines_left_out: int
    notes: list[str] = []
    """What else happened to the file, such as "new" or "renamed from a.py"."""
    rows: list[Row] = Field([], exclude=True)

    @property
    def digits(self) -> int:
        """Return the width of its longest line number."""
        return max([2, *(len(str(max(row.old or 0, row.new or 0))) for row in self.rows[-2:])])

    @property
    def endings(self) -> set[str]:
        return {"CRLF" if row.crlf else "LF" for row in self.rows if row.old or row.new}


class Diff(Record):
    files: list[FileDiff] = []
    files_left_out: int = 0
    added: int = 0
    removed: int = 0
    problem: str = ""
    """Why the diff could not be read."""

    @property
    def unfolded(self) -> set[str]:
        """Pick the files that are open at first. Short ones come first, so a lock file hides none."""
        room, paths = _OPEN_LINES, set[str]()
        for file in sorted((file for file in self.files if file.rows), key=lambda file: len(file.rows)):
            room -= len(file.rows)
            if room >= 0 and (len(file.rows) <= _OPEN_LINES_A_FILE or not paths):
                paths.add(file.path)
        return paths


def by_file(patch: str, room: Room = IN_A_REPORT) -> Diff:
    parts = _parts(patch)
    diff = Diff(files_left_out=max(len(parts) - room.files, 0))
    shares = _shares([len(body) for _, body in parts.values()][: room.files], room)
    kept = (line for n, (_, body) in enumerate(parts.values()) for line in body[: shares.get(n, 0)])
    if sum(min(len(line), room.width) for line in kept) > _MOST_CHARACTERS:
        room = replace(room, width=_MOST_CHARACTERS // room.lines)
    for number, (path, (head, body)) in enumerate(parts.items()):
        added, removed = (sum(line.startswith(sign) for line in body) for sign in "+-")
        diff.added, diff.removed = diff.added + added, diff.removed + removed
        if number < room.files:
            shown = body[: shares[number]]
            facts = [line for line in head if not line.startswith(("index ", "--- ", "+++ "))]
            file = FileDiff(
                path=path,
                added=added,
                removed=removed,
                lines=[_narrowed(line, room.width) for line in (*facts, *shown)],
                lines_left_out=len(body) - len(shown),
                notes=_notes(head, is_empty=not body),
                rows=_rows(shown, room.width),
            )
            diff.files.append(file)
    return diff


def _parts(patch: str) -> dict[str, tuple[list[str], list[str]]]:
    """Return each path's header and hunks. Git lists a file twice if it became a link, or the reverse."""
    parts: dict[str, tuple[list[str], list[str]]] = {}
    for part in re.split(r"(?m)^diff --git ", patch)[1:]:
        names, *lines = part.removesuffix("\n").split("\n")
        start = next((n for n, line in enumerate(lines) if line.startswith("@@")), len(lines))
        head, body = parts.setdefault(_path(names, lines[:start]), ([], []))
        head += lines[:start]
        body += lines[start:]
    return parts


def _shares(lengths: list[int], room: Room) -> dict[int, int]:
    """Divide the lines among the files. Short files are whole, and leave what they spare to long ones."""
    left, shares = room.lines, {}
    for done, number in enumerate(sorted(range(len(lengths)), key=lengths.__getitem__)):
        shares[number] = min(lengths[number], room.lines_a_file, left // (len(lengths) - done))
        left -= shares[number]
    return shares


def _rows(lines: list[str], width: int) -> list[Row]:
    rows, old, new = [], 0, 0
    for line in lines:
        if hunk := _HUNK.fullmatch(line):
            old, new = int(hunk[1]), int(hunk[2])
            if max(old, new) > 1:  # Nothing is skipped above the first line.
                rows.append(Row("hunk", hunk[3][:width].rstrip()))
        elif line.startswith("\\"):
            rows.append(Row("note", "No newline at the end of the file"))
        else:
            kind, text = _KINDS.get(line[:1], "same"), line[1:].removesuffix("\r")
            numbers = None if kind == "added" else old, None if kind == "removed" else new
            rows.append(Row(kind, text[:width], *numbers, line.endswith("\r"), max(len(text) - width, 0)))
            old, new = old + (kind != "added"), new + (kind != "removed")
    return rows


def _notes(head: list[str], is_empty: bool) -> list[str]:
    made, deleted, mode = (_field(head, name) for name in ("new file mode", "deleted file mode", "new mode"))
    binary, notes = _field(head, "Binary files"), []
    if made and deleted:
        notes.append(f"{_noun(deleted)} became {_noun(made)}")
    elif made or deleted:
        empty = "empty " if is_empty and not binary else ""
        notes.append(f"{'new' if made else 'deleted'} {empty}{_noun(made or deleted)}")
    for name, verb in (("rename from", "renamed"), ("copy from", "copied")):
        if source := _field(head, name):
            notes.append(f"{verb} from {_unquoted(source)}")
    if mode:
        notes.append(f"now {_MODES.get(mode, mode)}")
    if (kept := _field(head, "index").partition(" ")[2]) in ("120000", "160000"):
        notes.append(_MODES[kept])
    return [*notes, "binary"] if binary else notes


def _noun(mode: str) -> str:
    return "file" if mode == "100644" else _MODES.get(mode, "file")


def _field(head: list[str], name: str) -> str:
    return next((line[len(name) + 1 :] for line in head if line.startswith(f"{name} ")), "")


def _path(names: str, head: list[str]) -> str:
    """`names` is the same path twice, unless the file was renamed or copied. A path may hold spaces."""
    if target := _field(head, "rename to") or _field(head, "copy to"):
        return _unquoted(target)
    return _unquoted(names[len(names) // 2 + 1 :]).removeprefix("b/")


def _unquoted(path: str) -> str:
    """Git quotes an unusual path as C quotes a string."""
    if not path.startswith('"'):
        return path
    return codecs.decode(path[1:-1].encode(), "unicode_escape").encode("latin-1").decode(errors="replace")


def _narrowed(line: str, width: int) -> str:
    return line if len(line) <= width else f"{line[:width]} [… {len(line) - width:,} more characters]"
