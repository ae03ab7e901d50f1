"""The result of a criterion's command, and what its output says went wrong."""

import re

from loopwright.domain.common.base import Record, Ref
from loopwright.domain.common.text import one_line, plural, short_command
from loopwright.domain.verify.guard.results import ExecutedTests, TestCounts, cut_short
from loopwright.domain.verify.runners import any_runner
from loopwright.domain.verify.shell import ends_idly, has_fallback, ignores_failure, mentions
from loopwright.domain.workspace.disk import TMP_IS_FULL
from loopwright.domain.workspace.obstacles import Obstacle, blame

_EXPECTS_FAILURE = re.compile(r"(?:^|[;&|(]|\bif)\s*!\s")

_NOT_FOUND = (
    r"([^\s:]+): command not found$|(?:\d|sh): ([^\s:]+): not found$|python[\d.]*: No module named (\S+)$"
    r"|bash: (?:line \d+: )?(/\S+|\S*(?:venv|node_modules)/\S+): No such file"
    r"|^(?:make|env|xargs|timeout)\S*: (?:failed to run command )?['‘]?([\w.-]+)['’]?: No such file"
)
_NOT_STARTED = r"(?:exec|line \d+): (/\S+): (?:not found|No such file)"
# The work may be meant to add one of these, so a check that lacks one only fails.
_NO_SCRIPT = (
    r"sh: (?:line \d+: |\d+: )?(?:cannot open )?(?:\S*/)?([^\s/:]+): (?:No such file|Permission denied)"
    r"|(?:can't open file|Error: Cannot find module) '(?:[^']*/)?([^'/]+)'"
    r"""|(?:No rule to make target|Missing script:|no such command:) ['"`]?([\w:.-]*\w)"""
)
_NO_MODULE = r"^ModuleNotFoundError: No module named '([\w.]+)'"
_EXPECTS_ABSENCE = re.compile(r"not found|no such|no module|denied", re.IGNORECASE)
_BAD_FLAG = (
    r"(?:unrecognized|unknown|unexpected|invalid|no such) (?:option|argument|flag)s?:? ['`\"‘]?(--[\w-]+)"
    r"|flag provided but not defined: (-[\w-]+)"
)
_BAD_SYNTAX = r"^\S*bash: .*(?:syntax error|unexpected EOF).*"

_STARTS_RUNNER = any_runner(lambda runner: runner.command)
_TEST_WORD = re.compile(r"(?:py|unit|c|doc|nex|nose)?(?:tests?|spec)|rspec|phpunit|ava|karma|bats|tox|nox")
_NO_TESTS = re.compile(
    r"\[|test|e?grep|rg|ls|cat|diff|cmp|find|git|echo|cd|true|jq|ruff|flake8|black|isort|mypy|pyright|tsc"
    r"|\w*lint|prettier|biome|shellcheck|\w*fmt|clippy|vet|build|compile\w*|type-?check|format|gcc|cc|clang"
)


class CheckResult(Record):
    command: str
    exit_code: int
    timed_out: bool
    seconds: float
    excerpt: str
    output: Ref
    lacked_room: bool = False
    """The check was stopped, or failed, because the disk was nearly full."""
    rewrote: list[str] = []
    """The command changed these committed files. They were put back before the next check."""
    hidden_status: int = 0
    """A command failed with this status, and a filter or an ending such as `|| true` hid that."""
    not_found: list[str] = []
    """The check tried to start these programs or Python modules, which are not there."""
    unfinished: bool = False
    """A runner started, and did not go through all its tests."""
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
    obstacle: str = ""
    """This says what the check lacks in its environment, and how the owner can mend that."""
    reruns: list[bool] = []
    """Each says whether another run passed. If any run failed, this result is one that did."""
    crowded_out: int = 0
    """This many reruns failed while the machine was short of cores or memory, and were replaced."""
    kept: bool = False
    """An earlier run measured this, on the same files and in the same environment."""
    cpu_seconds: float = 0
    cpu_wait: float = 0
    """For this share of its time, some process on the machine was waiting for a core."""

    @property
    def passed(self) -> bool:
        return (self.exit_code == 0 or self.excused) and not (
            self.timed_out or self.lacked_room or self.fault
        )

    @property
    def status(self) -> int:
        """Return the exit status, or the one that the shell hid."""
        return self.exit_code or self.hidden_status

    @property
    def flaky(self) -> bool:
        return not (self.passed or self.lacked_room) and any(self.reruns)

    @property
    def busy_cores(self) -> float:
        return self.cpu_seconds / self.seconds if self.seconds else 0

    @property
    def is_unsteady(self) -> bool:
        return self.flaky or bool(self.crowded_out)

    @property
    def repeats(self) -> str:
        return f"passed {self.passed + sum(self.reruns)} of {plural(len(self.reruns) + 1, 'run')}"

    @property
    def outcome(self) -> str:
        ending = "timed out" if self.timed_out else f"exit status {self.exit_code}"
        ending = "stopped, because the disk is nearly full" if self.lacked_room else ending
        parts = (
            f"{ending}, after rewriting {one_line(', '.join(self.rewrote))}" if self.rewrote else ending,
            str(self.tests or ""),
            f"{len(self.exempt):,} exempt" if self.exempt else "",
            self.fault,
            "probably for want of room in /tmp" if TMP_IS_FULL in self.excerpt and not self.passed else "",
            f"flaky: {self.repeats}" if self.flaky else self.repeats if self.reruns and self.passed else "",
        )
        return "; ".join(filter(None, parts))

    def judged_by_tests(self, tests: ExecutedTests | None, exempt: set[str]) -> "CheckResult":
        """Judge the check by its tests, which must have run and passed. An exit status proves too little."""
        failing = tests.failing if tests else []
        allowed = [test for test in failing if test in exempt]
        only_exempt, fault = bool(failing) and allowed == failing, ""
        none_ran = tests is not None and len(tests.ran) == len(allowed)
        meant_to_fail = bool(failing and _EXPECTS_FAILURE.search(self.command))
        looks_good = self.exit_code == 0 or only_exempt
        if looks_good and (lacking := _missing_programs(self) + missing_scripts(self) + _bad_flags(self)):
            fault = f"it could not run, for want of `{one_line(lacking[0])}`"
        elif only_exempt and (self.unfinished or cut_short(self.command, self.excerpt)):
            how = " with --no-fail-fast" if "error: test failed, to rerun" in self.excerpt else ""
            advice = f"let it run on{how}, and give each command its own check"
            fault = f"an exempt test cuts this check short; {advice}"
        elif failing and not (only_exempt or self.exit_code or meant_to_fail):
            fault = "the exit status hides failing tests"
        elif looks_good and self.unfinished and not meant_to_fail:
            fault = "the tests did not run to their end"
        elif looks_good and none_ran:
            fault = "no other test ran" if allowed else "no test ran"
        # Runners end with 1 when tests fail, make with 2, cargo with 101 and Mocha with their number.
        # Anything else is some other trouble.
        excused = only_exempt and self.status in (1, 2, 101, len(failing))
        if self.hidden_status and not (fault or excused or self.exit_code):
            fault = f"the shell hides the exit status {self.hidden_status}"
        return self.model_copy(update={"exempt": allowed, "excused": excused, "fault": fault})


def counting_advice(check: CheckResult) -> str | None:
    """Return the note for a check whose tests were not counted, unless it plainly has none."""
    commands = (part.replace("!", " ").split() for part in re.split(r"&&|;|\n|\|\|", check.command))
    has_none = not _STARTS_RUNNER.search(check.command) and all(map(_runs_no_tests, filter(None, commands)))
    if has_none or check.unfinished:  # A runner that broke off would have been counted.
        return None
    shown = f"`{short_command(check.command)}`"
    return f"Tests could not be counted for {shown}. If it writes JUnit XML, set `test_report`."


def _runs_no_tests(words: list[str]) -> bool:
    """The first word that is known decides: `ruff check tests` has no tests, and `make test lint` has."""
    for at, word in enumerate(word.rpartition("/")[2].partition(":")[0] for word in words):
        if _TEST_WORD.fullmatch(word) and (at or word != "test"):
            return False
        if _NO_TESTS.fullmatch(word) or words[at : at + 2] == ["cargo", "check"]:
            return not (words[0] == "make" and "test" in words)
    return False


def _named_in_output(check: CheckResult, pattern: str) -> list[str]:
    matches = re.finditer(pattern, check.excerpt, re.MULTILINE | re.IGNORECASE)
    names = (match[match.lastindex or 0] for match in matches)
    return [name for name in names if not has_fallback(check.command, name)]


def _missing_programs(check: CheckResult) -> list[str]:
    command = check.command
    tried = [name for name in check.not_found if mentions(command, name) and not has_fallback(command, name)]
    said = [] if _EXPECTS_ABSENCE.search(command) else _named_in_output(check, _NOT_FOUND)
    # A script's program counts if the script ended on it, or if no test shows that the script did its job.
    optional = "Error 127 (ignored)" in check.excerpt  # A Makefile marks such a step with a dash.
    in_a_script = check.status == 127 or not (check.status or check.tests or optional)
    said += _named_in_output(check, _NOT_STARTED) if check.status == 127 else []
    return tried + [name for name in said if in_a_script or mentions(command, name)]


def missing_scripts(check: CheckResult) -> list[str]:
    said = [] if _EXPECTS_ABSENCE.search(check.command) else _named_in_output(check, _NO_SCRIPT)
    modules = _named_in_output(check, _NO_MODULE) if ends_idly(check.command) and not check.tests else []
    return [name for name in said if mentions(check.command, name)] + modules


def _bad_flags(check: CheckResult) -> list[str]:
    """A check that passes may have given a bad option on purpose, to see it refused."""
    flags = [flag for flag in _named_in_output(check, _BAD_FLAG) if flag in check.command]
    failed = check.status or check.unfinished
    return [flag for flag in flags if failed or ignores_failure(check.command, flag)]


def cannot_start(check: CheckResult) -> list[Obstacle]:
    """Return what is wrong with the command itself, which its own output shows."""
    found = []
    for program in _missing_programs(check):
        hidden = " If it is there, name its folder in `mounts`." if program.startswith("/") else ""
        remedy = (
            "Correct the name, or install it or activate its environment in the shell that starts the run."
        )
        cause = f"needs `{program}`, which was not found"
        found.append(Obstacle(kind="command", subject=program, cause=cause, advice=remedy + hidden))
    for flag in _bad_flags(check):
        cause, remedy = f"uses the unknown option `{flag}`", "Correct it, or name it in the goal."
        found.append(Obstacle(kind="command", subject=flag, cause=cause, advice=remedy))
    if check.exit_code == 2 and (match := re.search(_BAD_SYNTAX, check.excerpt, re.MULTILINE)):
        cause = f"is not a valid command ({one_line(match[0], 200)})"
        found.append(Obstacle(kind="command", subject="", cause=cause, advice="Correct it and start again."))
    return found


def why_unrunnable(check: CheckResult, goal: str) -> str | None:
    """Say why a check cannot start, unless the goal names what it lacks and so may be meant to add it."""
    return blame(check.command, cannot_start(check), goal)


def is_repeatable(check: CheckResult) -> bool:
    """Tell whether a result may stand for a later run. The owner will mend a check that cannot start."""
    was_stopped = check.timed_out or check.lacked_room or check.crowded_out or check.exit_code > 128
    return not (was_stopped or cannot_start(check))
