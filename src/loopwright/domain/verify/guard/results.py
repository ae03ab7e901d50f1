"""The tests that one run of a check executed."""

import re
from collections import Counter
from typing import Literal, NamedTuple

from loopwright.domain.common.base import Record
from loopwright.domain.common.text import one_line, printable
from loopwright.domain.verify.runners import any_runner

Outcome = Literal["passed", "skipped", "failed", "errored"]
"""A test `errored` if it could not be loaded or set up, or uses a name that does not exist."""
_BEST_FIRST = ("skipped", "passed", "failed", "errored")

_STOPPED_EARLY = any_runner(lambda runner: runner.stopped_early)
_BAILS = any_runner(lambda runner: runner.bail_flag)
_STARTS_RUNNER = any_runner(lambda runner: runner.command)
_TEST_TASK = re.compile(r"\b(?:make|npm|pnpm|yarn|run) +test\b")

# Each starts where an error's own words do, so that an assertion which quotes one does not match.
_MISSING_NAME = re.compile(
    r"""^(?:E\ )?[ \t]*(?:[\w.]+\.)?(?:
        (?:ImportError|ModuleNotFoundError|NameError|NoMethodError|LoadError):
      | (?:NoClassDefFoundError|NoSuchMethodError|ClassNotFoundException)\b
      | AttributeError:\ (?!'NoneType').*\b(?:has\ no|does\ not\ have\ the)\ attribute\b
      | TypeError(?:\ \[\w+\])?:\ .*\ is\ not\ a\ (?:function|constructor)\b
      | ReferenceError(?:\ \[\w+\])?:\ .*\ is\ not\ defined
      | SyntaxError:\ .*(?:does\ not\ provide\ an\ export|Named\ export\ .*\ not\ found)
      | (?:Error(?:\ \[\w+\])?:\ )?Cannot\ find\ (?:module|package)\b
      | error\[E\d+\]: | error:\ could\ not\ compile\b
      | FAIL\s+\S+\ \[(?:build|setup)\ failed\]
      | \S+:\ (?:undefined:|error\ TS\d+:|error:\ cannot\ find\ symbol|undefined\ reference\ to)
      | \S+:\ (?:No\ module\ named\ |(?:line\ )?\d+:\ \S+:\ (?:command\ )?not\ found$)
    )""",
    re.MULTILINE | re.VERBOSE,
)


class ExecutedTest(NamedTuple):
    id: str
    """The form is `file::group::name`, where the runner gives these. A file that fails to load counts too."""
    outcome: Outcome


class TestCounts(Record):
    passed: int = 0
    failed: int = 0
    skipped: int = 0

    @classmethod
    def of(cls, cases: list[ExecutedTest]) -> "TestCounts":
        count = Counter(case.outcome for case in cases)
        failed = count["failed"] + count["errored"]
        return cls(passed=count["passed"], failed=failed, skipped=count["skipped"])

    def __str__(self) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in self if count) or "no tests"


class ExecutedTests(Record):
    """Each test's outcome. The list can be long, so it has a blob of its own."""

    outcomes: dict[str, Outcome] = {}

    @classmethod
    def of(cls, cases: list[ExecutedTest]) -> "ExecutedTests":
        """A test that ran twice has the worse outcome."""
        ordered = sorted(cases, key=lambda case: (case.id, _BEST_FIRST.index(case.outcome)))
        return cls(outcomes={printable(case.id): case.outcome for case in ordered})

    @property
    def failing(self) -> list[str]:
        return [test for test, outcome in self.outcomes.items() if outcome in ("failed", "errored")]

    @property
    def ran(self) -> list[str]:
        return [test for test, outcome in self.outcomes.items() if outcome != "skipped"]


def file_of(test: str) -> str:
    return test.partition("::")[0]


def listed(names: list[str], most: int = 10) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(one_line(name, 200) for name in names[:most]) + more


def says_a_name_is_missing(output: str) -> bool:
    """Tell whether code failed to compile, or asked for a module, function or attribute that is not there."""
    return bool(_MISSING_NAME.search(output))


def names(given: str, test: str) -> bool:
    """Match whole parts of the id, in order: `test_a`, `tests/test_x.py` or `test_x.Group.test_a[1]`."""
    return _parts(given) != _parts("") and _parts(given) in _parts(test)


def _parts(name: str) -> str:
    parts = re.split(r"::|[/.\[\]#>›\s]", re.sub(r"\.py(?=::|$)", "", name))
    return "\0".join(("", *filter(None, parts), ""))


def exempt(allowed: list[str], baseline: ExecutedTests | None) -> set[str]:
    failing = baseline.failing if baseline else []
    return {test for test in failing if any(names(given, test) for given in allowed)}


def cut_short(command: str, output: str) -> bool:
    """Tell whether a failing test kept other tests or commands from running, or hides their exit status."""
    *earlier, _ = re.split(r"&&|;|\n", command.strip().rstrip(";"))
    chained = any(_STARTS_RUNNER.search(part) or _TEST_TASK.search(part) for part in earlier)
    return chained or bool(_BAILS.search(command) or _STOPPED_EARLY.search(output))
