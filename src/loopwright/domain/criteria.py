"""What a result must meet, and what the harness saw when it ran a criterion's command."""

import re

from loopwright.domain.base import Model, Ref
from loopwright.domain.text import one_line


class Criterion(Model):
    id: str
    text: str
    command: str | None = None


class CheckResult(Model):
    command: str
    exit_code: int
    timed_out: bool
    seconds: float
    excerpt: str
    output: Ref

    @property
    def passed(self) -> bool:
        return self.exit_code == 0 and not self.timed_out

    @property
    def outcome(self) -> str:
        return "timed out" if self.timed_out else f"exit status {self.exit_code}"


def criteria_for(checks: list[str]) -> list[Criterion]:
    """The goal is always a criterion of its own: checks can pass without it being met."""
    return [
        *(
            Criterion(id=f"check-{number}", text=f"`{command}` passes", command=command)
            for number, command in enumerate(checks, 1)
        ),
        Criterion(id="goal", text="The goal is met in full, as its author meant it"),
    ]


def why_unrunnable(check: CheckResult) -> str | None:
    """Tell a check that cannot run at all from one that fails because the work is still to do."""
    shown = f"The check `{one_line(check.command)}`"
    for program in re.findall(r"([^\s:]+): command not found", check.excerpt):
        if program in check.command:
            return (
                f"{shown} needs `{program}`, which was not found. Correct the name, or install it or "
                "activate its environment in the shell that starts the run."
            )
    if re.search(r"python[\d.]*: No module named pytest$", check.excerpt, re.MULTILINE):
        return f"{shown} needs pytest, which that Python lacks. Install it, or activate its environment."
    usage = r"^\S*(?:pytest|__main__\.py)(?:\.main\(\))?: error: .*|^python -m pytest: error: .*"
    syntax = r"^\S*bash: .*(?:syntax error|unexpected EOF).*"
    pattern = {4: usage, 2: syntax}.get(check.exit_code)
    if pattern and (match := re.search(pattern, check.excerpt, re.MULTILINE)):
        return f"{shown} is not a valid command ({one_line(match[0], 200)}). Correct it and start again."
    return None
