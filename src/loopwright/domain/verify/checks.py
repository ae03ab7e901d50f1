"""The result of a criterion's command, and the rules for running it again."""

import re

from loopwright.domain.common.base import Record, Ref
from loopwright.domain.common.text import one_line, plural
from loopwright.domain.verify.guard.results import ExecutedTests, TestCounts, cut_short, says_none_ran

_EXPECTS_FAILURE = re.compile(r"(?:^|[;&|(]|\bif)\s*!\s")

_NOT_FOUND = r"([^\s:]+): (?:command )?not found$|python[\d.]*: No module named (\S+)$"
_NO_FILE = r"bash: (?:line \d+: )?(/\S+|\S*(?:venv|node_modules)/\S+): No such file"
_BAD_FLAG = r"(?:unrecognized|unknown|invalid|no such) (?:option|argument|flag)s?:? ['`\"‘]?(--[\w-]+)"
_BAD_SYNTAX = r"^\S*bash: .*(?:syntax error|unexpected EOF).*"

_QUICK_SECONDS = 30
_LONG_SECONDS = 300
_FLAKY_FACTOR = 5


class CheckResult(Record):
    command: str
    exit_code: int
    timed_out: bool
    seconds: float
    excerpt: str
    output: Ref
    rewrote: list[str] = []
    """The command changed these committed files. They were put back before the next check."""
    tests: TestCounts | None = None
    """This is None if the tests could not be counted."""
    executed: Ref | None = None
    """This refers to an `ExecutedTests`."""
    exempt: list[str] = []
    """The user allows these failing tests to fail."""
    excused: bool = False
    """The exempt tests alone account for the exit status."""
    fault: str = ""
    """This says why the check failed, where the exit status does not."""
    reruns: list[bool] = []
    """Each says whether another run passed. If any run failed, this result is one that did."""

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

    def judged_by_tests(self, tests: ExecutedTests | None, exempt: set[str]) -> "CheckResult":
        """Judge the check by its tests, which must have run and passed. An exit status proves too little."""
        failing = tests.failing if tests else []
        allowed = [test for test in failing if test in exempt]
        only_exempt, fault = bool(failing) and allowed == failing, ""
        none_ran = len(tests.ran) == len(allowed) if tests else says_none_ran(self.excerpt)
        if only_exempt and cut_short(self.command, self.excerpt):
            fault = "an exempt test cuts this check short; let it run on, and give each command its own check"
        elif none_ran and (self.exit_code == 0 or only_exempt):
            fault = "no other test ran" if allowed else "no test ran"
        elif failing and not (only_exempt or self.exit_code or _EXPECTS_FAILURE.search(self.command)):
            fault = "the exit status hides failing tests"
        # Runners end with 1 when tests fail, and make with 2. Anything else is some other trouble.
        excused = only_exempt and self.exit_code in (1, 2)
        return self.model_copy(update={"exempt": allowed, "excused": excused, "fault": fault})


def counting_advice(check: CheckResult) -> str | None:
    """Return the note for a check whose tests were not counted."""
    shown = f"`{one_line(check.command)}`"
    return f"Tests could not be counted for {shown}. If it writes JUnit XML, set `test_report`."


def why_unrunnable(check: CheckResult, goal: str) -> str | None:
    """Say why a check cannot run, unless the goal names what it lacks and so may be meant to add it."""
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


CheckRound = dict[str, CheckResult]
"""A round holds one run of every check, in order, by criterion."""


def another_round(rounds: list[CheckRound], reruns: int, was_flaky: bool) -> bool:
    """A pass must repeat. A failure stands whatever follows, so it is repeated only where that is cheap."""
    first, last = rounds[0], rounds[-1]
    disagree = any(check.passed != first[name].passed for name, check in last.items())
    if not first or disagree or any(check.timed_out for check in last.values()):
        return False
    seconds = sum(check.seconds for check in first.values())
    if not all(check.passed for check in first.values()):
        due = reruns if seconds < _QUICK_SECONDS else 0
    elif was_flaky:
        due = reruns * _FLAKY_FACTOR if seconds < _QUICK_SECONDS else reruns
    else:
        due = reruns if seconds < _LONG_SECONDS else min(reruns, 1)
    return len(rounds) <= due


def combine_reruns(runs: list[CheckResult]) -> CheckResult:
    """Return the first run that failed, or else the first, with the outcomes of the others."""
    shown = next((run for run in runs if not run.passed), runs[0])
    return shown.model_copy(update={"reruns": [run.passed for run in runs if run is not shown]})
