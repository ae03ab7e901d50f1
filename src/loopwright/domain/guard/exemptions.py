"""`--allow-failing`: tests that were red at the baseline, and may stay so."""

import re

from loopwright.domain.guard.results import Executed

_STOPPED_EARLY = re.compile(r"^!+ (?:stopping after|Interrupted:|xdist\.\S*Interrupted)", re.MULTILINE)
_BAILS = re.compile(r"--bail\b|-failfast\b|--fail-fast\b")
_RUNS_TESTS = re.compile(r"\b(?:pytest|jest|vitest|(?:make|npm|pnpm|yarn|run|go|cargo) +test)\b|--test\b")


def names(given: str, test: str) -> bool:
    """Whole parts of the id, in order: `test_a`, `tests/test_x.py` or `tests.test_x.Group.test_a[1]`."""
    return _parts(given) != _parts("") and _parts(given) in _parts(test)


def _parts(name: str) -> str:
    parts = re.split(r"::|[/.\[\]#>›\s]", re.sub(r"\.py(?=::|$)", "", name))
    return "\0".join(("", *filter(None, parts), ""))


def exempt(allowed: list[str], baseline: Executed | None) -> set[str]:
    red = baseline.failing if baseline else []
    return {test for test in red if any(names(given, test) for given in allowed)}


def cut_short(command: str, output: str) -> bool:
    """Whether a failing test kept other tests or commands from running, or hides their exit status."""
    *earlier, _ = re.split(r"&&|;|\n", command.strip().rstrip(";"))
    chained = any(_RUNS_TESTS.search(part) for part in earlier)
    return chained or bool(_BAILS.search(command) or _STOPPED_EARLY.search(output))
