"""The commands that are under way, as people see them while they wait."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from loopwright.domain.common.base import Record, format_duration
from loopwright.domain.common.text import one_line

CommandKind = Literal["check", "setup", "command", "evidence", "metric", "screenshots", "repository"]
CommandState = Literal["running", "preparing", "waiting"]

_TITLES = {"evidence": "Memory's evidence", "repository": "Reading the repository"}
_WORTH_A_LINE, _LONGEST_SILENCE, _LINES_AT_ONCE = 3, 30, 6


class RunningCommand(Record):
    """A check, an install or another command that has been under way for more than a moment."""

    run: str = ""
    """The id of the run that it belongs to, which may be a part of this one."""
    kind: CommandKind = "check"
    command: str
    label: str = ""
    """What sets it apart from other runs of the command, such as "at the base"."""
    number: int = 1
    of: int = 1
    """How many runs of it are planned."""
    state: CommandState = "preparing"
    """It is `waiting` for its turn on its host, or `preparing` its worktree, or `running`."""
    seconds: int = 0
    """How long it has been in this state."""
    last_seconds: float | None = None
    """How long it took the last time that it ran in this repository."""
    line: str = ""
    """Its newest line of output. This is the command's own text, which nobody has checked."""

    @property
    def title(self) -> str:
        planned = f" of {self.of}" if self.number <= self.of else ""
        count = f", run {self.number}{planned}" if max(self.number, self.of) > 1 else ""
        return f"{_TITLES.get(self.kind, self.kind.capitalize())} {self.label}".rstrip() + count

    @property
    def timing(self) -> str:
        so_far = format_duration(self.seconds)
        if self.state == "waiting":
            return f"waiting {so_far} for its turn"
        if self.state == "preparing":
            return f"preparing for {so_far}"
        if self.last_seconds is None:
            return so_far
        return f"{so_far}, last time {format_duration(max(self.last_seconds, 1))}"

    def part_of(self, run_id: str) -> str:
        """Name its run as seen from that one, without the suffix that tells roots apart."""
        first, slash, rest = self.run.removeprefix(run_id).removeprefix("/").partition("/")
        return one_line((first.rpartition("@")[0] or first) + slash + rest, 60)

    def heading(self, run_id: str) -> str:
        """The command comes last, since a narrow terminal cuts the end."""
        return " · ".join(filter(None, (self.part_of(run_id), self.title, self.timing, self.command)))


def in_order(commands: Sequence[RunningCommand]) -> list[RunningCommand]:
    """Put those that run first. While a run installs, its other commands prepare by waiting for that."""
    installing = {each.run for each in commands if each.kind == "setup"}
    shown = [c for c in commands if c.kind == "setup" or c.state != "preparing" or c.run not in installing]
    return sorted(shown, key=lambda each: (each.state != "running", each.state == "waiting"))


def the_rest(commands: Sequence[RunningCommand], room: int) -> str:
    """Count the commands for which there is no room."""
    counts = Counter(each.state for each in commands[room:])
    said = ", ".join(f"{count:,} {state}" for state, count in counts.items())
    return f"and {counts.total():,} more: {said}" if counts else ""


class ProgressLog:
    """Decides what a log gets: a line once a command proves slow, and a reminder of all now and then."""

    def __init__(self, run_id: str = "") -> None:
        self._run_id, self._reminder = run_id, 0.0
        self._told: set[tuple[str, ...]] = set()

    def lines(self, commands: Sequence[RunningCommand], now: float) -> list[str]:
        slow = {(c.run, c.title, c.command, c.state): c for c in commands if c.seconds >= _WORTH_A_LINE}
        # Preparing is followed by running, which gets a line of its own.
        due = [each for name, each in slow.items() if name not in self._told and each.state != "preparing"]
        if slow and now >= self._reminder:
            due = list(slow.values())
        if len(due) == len(slow):
            self._reminder = now + _LONGEST_SILENCE
        self._told = set(slow)
        lines = [" │ ".join(filter(None, (each.heading(self._run_id), each.line))) for each in due]
        return [*lines[:_LINES_AT_ONCE], *filter(None, [the_rest(due, _LINES_AT_ONCE)])]
