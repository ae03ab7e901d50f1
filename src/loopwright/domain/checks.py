"""What the harness saw when it ran a criterion's command."""

import re

from loopwright.domain.base import Model, Ref
from loopwright.domain.sandbox import Workspace
from loopwright.domain.text import one_line


class CheckResult(Model):
    command: str
    exit_code: int
    timed_out: bool
    seconds: float
    excerpt: str
    output: Ref
    rewrote: list[str] = []
    """Committed files that the command changed. They were put back before the next one."""

    @property
    def passed(self) -> bool:
        return self.exit_code == 0 and not self.timed_out

    @property
    def outcome(self) -> str:
        outcome = "timed out" if self.timed_out else f"exit status {self.exit_code}"
        return f"{outcome}, after rewriting {one_line(', '.join(self.rewrote))}" if self.rewrote else outcome


class CheckCall(Model):
    key: str
    workspace: Workspace
    criterion: str


class Checked(Model):
    result: Ref
    unrunnable: str | None = None


class Tally(Model):
    run: str
    commit: str
    stage: int
    checks: dict[str, Ref]


_NOT_FOUND = r"([^\s:]+): (?:command )?not found$|python[\d.]*: No module named (\S+)$"
_NO_FILE = r"bash: (?:line \d+: )?(/\S+|\S*(?:venv|node_modules)/\S+): No such file"
_BAD_FLAG = r"(?:unrecognized|unknown|invalid|no such) (?:option|argument|flag)s?:? ['`\"‘]?(--[\w-]+)"
_BAD_SYNTAX = r"^\S*bash: .*(?:syntax error|unexpected EOF).*"


def why_unrunnable(check: CheckResult, goal: str) -> str | None:
    """Tell a check that cannot run from one that needs what the goal asks for, and so names."""
    shown, flags = f"The check `{one_line(check.command)}`", re.MULTILINE | re.IGNORECASE

    def lacking(pattern: str) -> str | None:
        names = (match[match.lastindex or 0] for match in re.finditer(pattern, check.excerpt, flags))
        used = (name for name in names if name in check.command or check.exit_code == 127)
        return next((name for name in used if name.lstrip("-") not in goal), None)

    if program := lacking(f"{_NOT_FOUND}|{_NO_FILE}") if check.exit_code or "!" in check.command else None:
        return (
            f"{shown} needs `{program}`, which was not found. Correct the name, or install it or "
            "activate its environment in the shell that starts the run."
        )
    if check.exit_code and (flag := lacking(_BAD_FLAG)):
        return f"{shown} uses the unknown option `{flag}`. Correct it, or name it in the goal."
    if check.exit_code == 2 and (match := re.search(_BAD_SYNTAX, check.excerpt, flags)):
        return f"{shown} is not a valid command ({one_line(match[0], 200)}). Correct it and start again."
    return None
