"""A command that is under way, as people see it while they wait."""

from typing import Literal

from loopwright.domain.common.base import Record, format_duration

CommandKind = Literal["check", "setup", "command"]
CommandState = Literal["waiting", "preparing", "running"]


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
    state: CommandState = "preparing"
    """It is `waiting` for its turn among the host's checks, or `preparing` its worktree, or `running`."""
    seconds: float = 0
    """How long it has been in this state."""
    last_seconds: float | None = None
    """How long it took the last time that it ran in this repository."""
    line: str = ""
    """Its newest line of output. This is the command's own text, which nobody has checked."""

    @property
    def title(self) -> str:
        count = f", run {self.number} of {self.of}" if self.of > 1 else ""
        return f"{self.kind.capitalize()} {self.label}".rstrip() + count

    @property
    def timing(self) -> str:
        so_far = format_duration(max(self.seconds, 1))
        if self.state == "waiting":
            return f"waiting {so_far} for its turn"
        if self.state == "preparing":
            return f"preparing for {so_far}"
        return f"{so_far}, last time {format_duration(self.last_seconds)}" if self.last_seconds else so_far
