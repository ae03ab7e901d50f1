"""Tells whether one patch is another with edits, or only a change to the same files."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from loopwright.domain.verify.guard.files import is_test

_TOKEN = re.compile(r"\w+|\S")
_WORD = re.compile(r"\w")
_FILE = "diff --git "
_MOST_LINES = 5000  # The start of a lock file says as much as the whole.

Line = tuple[str, str, str]
"""A changed line: its file, its sign, and its tokens."""


@dataclass
class Patch:
    files: dict[str, list[str]] = field(default_factory=dict)
    """Each file has the lines of its hunks."""

    @classmethod
    def read(cls, text: str) -> "Patch":
        """Read git's output for `-p --no-prefix --no-renames`."""
        patch, lines, in_hunks = cls(), list[str](), False
        for line in text.split("\n"):
            if line.startswith(_FILE):
                names = line.removeprefix(_FILE)
                lines, in_hunks = patch.files.setdefault(names[: len(names) // 2], []), False
            elif line.startswith("@@"):
                in_hunks = True
            elif in_hunks and line.startswith(("+", "-", " ")) and len(lines) < _MOST_LINES:
                lines.append(line)
        return patch

    @cached_property
    def lines(self) -> set[Line]:
        """Spacing is ignored, as are lines of punctuation alone, which every change has."""
        found = {
            (path, line[0], " ".join(_TOKEN.findall(line[1:])))
            for path, lines in self.files.items()
            for line in lines
            if line[0] != " " and _WORD.search(line)
        }
        return {(path, sign, text) for path, sign, text in found if (path, _other(sign), text) not in found}

    def tokens(self, signs: str) -> set[str]:
        lines = (line for lines in self.files.values() for line in lines if line[0] in signs)
        return {token for line in lines for token in _TOKEN.findall(line[1:])}

    def without_tests(self) -> "Patch":
        return Patch({path: lines for path, lines in self.files.items() if not is_test(path)})


def share(lines: set[Line], among: set[Line]) -> float:
    """Return how much of `lines` is found, by length. Of no lines, all are."""
    total = sum(len(text) for *_, text in lines)
    return sum(len(text) for *_, text in lines & among) / total if total else 1.0


def resembles(result: Patch, commit: Patch) -> bool:
    """Tell whether `commit` has most of what `result` brings. An owner may take a fix without its tests."""
    code = result.without_tests()
    return _resembles(result, commit) or _resembles(code, commit) or _has_a_new_file(code, commit)


def _has_a_new_file(result: Patch, commit: Patch) -> bool:
    """Nobody makes the same file with the same words by chance."""
    made = (Patch({path: lines}) for path, lines in result.files.items() if all(n[0] == "+" for n in lines))
    return any(each.lines and each.lines <= commit.lines for each in made)


def _resembles(result: Patch, commit: Patch) -> bool:
    added = {line for line in result.lines if line[1] == "+"}
    removed = result.lines - added
    if not added:
        return bool(removed) and share(removed, commit.lines) > 2 / 3
    # Two additions to one file share much boilerplate, so the words that are new there decide.
    new = result.tokens("+") - result.tokens("- ")
    theirs = Patch({path: lines for path, lines in commit.files.items() if path in result.files}).tokens("+")
    if not new:
        return share(added, commit.lines) > 2 / 3
    if removed and removed <= commit.lines and new <= theirs:
        return True
    return len(new & theirs) > len(new) / 2 and share(added, commit.lines) >= 1 / 3


def _other(sign: str) -> str:
    return "-" if sign == "+" else "+"
