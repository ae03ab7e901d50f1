"""Which of a project's instructions apply to which files, and how much of them an agent is given."""

from collections.abc import Iterable, Sequence

from loopwright.domain.common.base import Record, Ref

LONGEST_FILE = 40_000
ROOM_AT_START = 100_000
ROOM_LATER = 60_000
"""One conversation gets this many characters of the instructions that depend on the files it touches."""

_LEAST_PART = 500


class Scope(Record):
    """The files that an instruction is about."""

    folder: str = ""
    patterns: list[str] = []
    """These are as in a .gitignore in `folder`. With none, the scope is the whole folder."""

    def covers(self, paths: Iterable[str]) -> bool:
        prefix = f"{self.folder}/" if self.folder else ""
        inside = [path.removeprefix(prefix) for path in paths if f"{path}/".startswith(prefix)]
        if not (inside and self.patterns):
            return bool(inside)
        from pathspec import GitIgnoreSpec  # Every command imports this module, and few need this.

        return any(map(GitIgnoreSpec.from_lines(self.patterns).match_file, inside))

    def __str__(self) -> str:
        folder = f"{self.folder}/" if self.folder else "the repository"
        return f"{', '.join(self.patterns)} in {folder}" if self.patterns else folder


class ScopedInstructions(Record):
    """A file that an agent is given once its work touches the scope."""

    name: str
    scope: Scope
    text: Ref


def fit(texts: Sequence[str], room: int) -> list[str]:
    """Share the room so that the longest texts give way first. A text that is cut says so at its end."""
    fitted = list(texts)
    shortest_first = sorted(range(len(texts)), key=lambda index: len(texts[index]))
    for done, index in enumerate(shortest_first):
        text = texts[index]
        share = min(max(room // (len(texts) - done), _LEAST_PART), LONGEST_FILE, max(room, 0))
        if len(text) > share:
            fitted[index] = f"{text[:share]}\n[… {len(text) - share:,} characters left out. Read the file.]"
        room -= min(len(text), share)
    return fitted
