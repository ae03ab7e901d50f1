"""When the checks are run again, and what their runs add up to."""

from loopwright.domain.checks import CheckResult

Round = dict[str, CheckResult]
"""One run of every check, in order, by criterion."""

_QUICK_SECONDS = 30
_LONG_SECONDS = 300
_SUSPICION = 5


def another_round(rounds: list[Round], reruns: int, was_flaky: bool) -> bool:
    """A pass must repeat. A failure stands whatever follows, so it is repeated only where that is cheap."""
    first, last = rounds[0], rounds[-1]
    disagree = any(check.passed != first[name].passed for name, check in last.items())
    if not first or disagree or any(check.timed_out for check in last.values()):
        return False
    seconds = sum(check.seconds for check in first.values())
    if not all(check.passed for check in first.values()):
        due = reruns if seconds < _QUICK_SECONDS else 0
    elif was_flaky:
        due = reruns * _SUSPICION if seconds < _QUICK_SECONDS else reruns
    else:
        due = reruns if seconds < _LONG_SECONDS else min(reruns, 1)
    return len(rounds) <= due


def combined(runs: list[CheckResult]) -> CheckResult:
    """The first run that failed, or else the first, with how the others went."""
    shown = next((run for run in runs if not run.passed), runs[0])
    return shown.model_copy(update={"reruns": [run.passed for run in runs if run is not shown]})
