"""What a check lacks in its environment, and how that is put to the owner."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from typing import Literal

from pydantic import Field

from loopwright.domain.common.base import Record
from loopwright.domain.common.text import short_command
from loopwright.domain.verify.guard.results import listed

Kind = Literal[
    "port",
    "server",
    "socket",
    "host",
    "file",
    "variable",
    "package",
    "library",
    "program",
    "ref",
    "version",
    "command",
]

CANNOT_PASS = "cannot pass in this environment"
"""A reason with these words blames the environment, so nothing is learned from the run."""

_MOST_NAMED = 5
_OUTSIDE = r"(?:server|service|network|database|db|api|backend|connection|http|request|redis|postgres\w*)s?\b"
_STAND_IN, _TESTS = r"\b(?:mock|stub|fake)(?:s|b?ed|b?ing|d)?\b", r"\b(?:tests?|suite|checks?|ci)\b"
_WITHOUT = (
    rf"(?:{_STAND_IN}|\bwithout\b)(?: \S+){{0,3}} {_OUTSIDE}|\bhermetic\b"
    rf"|{_TESTS}[^.\n]{{0,60}}(?:\boffline\b|{_STAND_IN})|\boffline {_TESTS}"
)
_REFUSED = rf"connection ?(?:is |was )?refused|refused connection|ECONNREFUSED|{_WITHOUT}"
_FAILURES: dict[Kind, str] = {
    "port": _REFUSED,
    "server": _REFUSED,
    "socket": f"{_REFUSED}|unix socket",
    "host": rf"\bDNS\b|name resolution|\bENOTFOUND|gaierror|{_WITHOUT}",
    "file": r"FileNotFound|ENOENT|no such file|file not found|missing file",
    "variable": r"environment variable|\benv var",
    "package": r"ModuleNotFound|ImportError|no module named|cannot find module|missing (?:dependenc|package)",
    "library": r"shared (?:librar|object)",
}


class Obstacle(Record):
    """Something that a check lacks, and that no change to the code would give it."""

    kind: Kind
    subject: str
    cause: str
    setting: str = ""
    """This line of the user's config.toml mends it, and the check's other obstacles of its sort."""
    table: str = ""
    """The line belongs under this heading."""
    file: str = "your config.toml"
    advice: str = ""
    tests: list[str] = []
    certain: bool = True
    """An obstacle that is only likely is worth a warning, and stops nothing."""
    is_part_of_check: bool = Field(default=False, exclude=True)
    """The check names this file, which the owner has written and not committed. So no maker is meant to."""

    def is_named_in(self, goal: str) -> bool:
        """Tell whether the goal speaks of the thing, of the failure or of a test that it fails."""
        if self.kind == "command":
            return bool(self.subject) and self.subject.lstrip("-") in goal
        names = [self.subject]
        if self.kind in ("file", "socket"):
            names.append(posixpath.basename(self.subject))
        for test in self.tests:
            name = test.rpartition("::")[2].partition("[")[0]
            # A test may be called "works", which any goal could say.
            names.append(name if re.search(r"[_./]|[a-z][A-Z]| .* ", name) else test)
        words = (rf"(?<![\w-]){re.escape(name)}(?![\w-])" for name in names if name)
        return bool(re.search("|".join([*words, _FAILURES.get(self.kind, "(?!)")]), goal, re.IGNORECASE))


def describe(obstacles: Sequence[Obstacle]) -> str:
    """Give the causes, and then each remedy once."""
    causes = list(dict.fromkeys(each.cause for each in obstacles))
    more = f"; and {len(causes) - _MOST_NAMED} more" if len(causes) > _MOST_NAMED else ""
    sentences = [f"it {'; it '.join(causes[:_MOST_NAMED])}{more}."]
    if settings := {f"`{each.setting}`": each.table for each in obstacles if each.setting}:
        table = next(iter(settings.values()))
        sentences.append(f"Put {' and '.join(settings)} under `{table}` in {obstacles[0].file}.")
    return " ".join([*sentences, *dict.fromkeys(each.advice for each in obstacles if each.advice)])


def findings(obstacles: Sequence[Obstacle]) -> list[str]:
    """Give one line for what is certain, and one for the rest."""
    groups = {"Cause": [o for o in obstacles if o.certain], "Maybe": [o for o in obstacles if not o.certain]}
    return [f"{label}: {describe(group)}" for label, group in groups.items() if group]


def blame(command: str, obstacles: Iterable[Obstacle], goal: str) -> str | None:
    """Say why a run with this goal must stop, if any of the obstacles is a reason."""
    certain = (each for each in obstacles if each.certain)
    if not (stopping := [each for each in certain if each.is_part_of_check or not each.is_named_in(goal)]):
        return None
    parts = [f"The check `{short_command(command)}` {CANNOT_PASS}: {describe(stopping)}"]
    if tests := list(dict.fromkeys(test for each in stopping for test in each.tests)):
        parts.append(f"Failing for this: {listed(tests, 3)}. --allow-failing exempts a test.")
    if any(each.kind != "command" for each in stopping):
        parts.append("If the goal is to mend this, or the cause is another, give --run-anyway.")
    return " ".join(parts)
