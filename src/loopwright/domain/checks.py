"""What the harness saw when it ran a criterion's command."""

import re

from loopwright.domain.base import Model, Ref
from loopwright.domain.guard.exemptions import cut_short
from loopwright.domain.guard.results import Executed, TestCounts, says_none_ran
from loopwright.domain.sandbox import Workspace
from loopwright.domain.text import one_line, plural

_EXPECTS_FAILURE = re.compile(r"(?:^|[;&|(]|\bif)\s*!\s")


class CheckResult(Model):
    command: str
    exit_code: int
    timed_out: bool
    seconds: float
    excerpt: str
    output: Ref
    rewrote: list[str] = []
    """Committed files that the command changed. They were put back before the next one."""
    tests: TestCounts | None = None
    """None if they could not be counted."""
    executed: Ref | None = None
    """The `Executed` tests, by name."""
    exempt: list[str] = []
    """Failing tests that the user allows to fail."""
    excused: bool = False
    """Those tests alone account for the exit status."""
    fault: str = ""
    """Why it is no pass, where the exit status does not say."""
    reruns: list[bool] = []
    """Whether each other run passed. If any run failed, this is one that did."""

    @property
    def passed(self) -> bool:
        return (self.exit_code == 0 or self.excused) and not (self.timed_out or self.fault)

    @property
    def flaky(self) -> bool:
        return not self.passed and any(self.reruns)

    @property
    def repeats(self) -> str:
        return f"passed {self.passed + sum(self.reruns)} of {plural(len(self.reruns) + 1, 'run')}"

    @property
    def outcome(self) -> str:
        ending = "timed out" if self.timed_out else f"exit status {self.exit_code}"
        parts = (
            f"{ending}, after rewriting {one_line(', '.join(self.rewrote))}" if self.rewrote else ending,
            str(self.tests or ""),
            f"{len(self.exempt):,} exempt" if self.exempt else "",
            self.fault,
            f"flaky: {self.repeats}" if self.flaky else self.repeats if self.reruns and self.passed else "",
        )
        return "; ".join(filter(None, parts))

    def held_to(self, tests: Executed | None, exempt: set[str]) -> "CheckResult":
        """An exit status alone proves too little: the tests must have run, and passed."""
        failing = tests.failing if tests else []
        allowed = [test for test in failing if test in exempt]
        only_exempt, fault = bool(failing) and allowed == failing, ""
        none_ran = len(tests.ran) == len(allowed) if tests else says_none_ran(self.excerpt)
        if only_exempt and cut_short(self.command, self.excerpt):
            fault = "an exempt test cuts this check short; let it run on, and give each command its own check"
        elif none_ran and (self.exit_code == 0 or only_exempt):
            fault = "no other test ran" if allowed else "no test ran"
        elif (
            failing and not only_exempt and self.exit_code == 0 and not _EXPECTS_FAILURE.search(self.command)
        ):
            fault = "the exit status hides failing tests"
        # Runners end with 1 when tests fail, and make with 2. Anything else is some other trouble.
        excused = only_exempt and self.exit_code in (1, 2)
        return self.model_copy(update={"exempt": allowed, "excused": excused, "fault": fault})


class Checking(Model):
    """The checks of one commit, in one worktree."""

    workspace: Workspace
    baseline: bool = False
    base_evidence: Ref | None = None
    original: bool = False
    """The worktree has the base commit's tests and runner."""


class CheckCall(Model):
    checking: Checking
    criterion: str


class SceneCall(Model):
    workspace: Workspace
    scene: str


class Checked(Model):
    result: Ref
    unrunnable: str | None = None


class Confirm(Model):
    checking: Checking
    checks: dict[str, Ref]


class Confirmed(Model):
    checks: dict[str, Ref]
    """With their reruns."""
    original: Ref | None = None
    """An `Original`, if the checks passed on a commit that changes tests or their runner."""
    original_commit: str | None = None


class Tally(Model):
    run: str
    commit: str
    stage: int
    baseline: bool = False
    base_evidence: Ref | None = None
    warned: bool = False
    checked: Confirmed
    originals: dict[str, Ref] = {}
    """The same checks, with the base commit's tests and runner."""
    sights: dict[str, Ref] = {}
    """By scene."""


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
