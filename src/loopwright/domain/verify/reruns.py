"""Decides how often a commit's checks run again, and how many runs a host takes at once.

An activity says which rounds are due, and the workflow runs each in a worktree of its own, beside the agents.
A verdict that is given meanwhile stands only if the reruns then pass and add no doubt.
"""

from loopwright.domain.verify.checks import CheckResult

CheckRound = dict[str, CheckResult]
"""A round holds one run of every check, in order, by criterion."""

_INSTANT_SECONDS, _QUICK_SECONDS, _LONG_SECONDS = 1.5, 30, 300
_FLAKY_FACTOR = 5
_MOST_DISCOUNTED = 4
_LEAST_CORES, _LEAST_SHARE = 0.25, 0.2
_SLOWED, _MORE_WAITING = 1.15, 0.2
_KILLED = 137
_OVERDUE_FACTOR = 3


def seconds_of(checks: CheckRound) -> float:
    return sum(check.seconds for check in checks.values())


def all_pass(checks: CheckRound) -> bool:
    return all(check.passed for check in checks.values())


def is_instant(checks: CheckRound) -> bool:
    """Tell whether running these again in their worktree is about as quick as making another one."""
    return seconds_of(checks) < _INSTANT_SECONDS


def was_crowded_out(rerun: CheckResult, first: CheckResult) -> bool:
    """Tell whether a rerun failed while it had less of the machine than the first run, which passed."""
    # A check that mostly waits is not slowed by a busy machine, and one that hangs does not make it busy.
    was_slowed = _LEAST_CORES <= first.busy_cores > _SLOWED * rerun.busy_cores
    lacked_cores = was_slowed and rerun.cpu_wait > first.cpu_wait + _MORE_WAITING
    lacked_memory = rerun.exit_code == _KILLED and not rerun.timed_out
    return first.passed and not rerun.passed and (lacked_cores or lacked_memory)


def counted(rounds: list[CheckRound]) -> list[CheckRound]:
    """Leave out the first few rounds that were crowded out. A check that fails so often is not sound."""
    crowded = [at for at, checks in enumerate(rounds) if any(each.crowded_out for each in checks.values())]
    return [checks for at, checks in enumerate(rounds) if at not in crowded[:_MOST_DISCOUNTED]]


def reruns_due(rounds: list[CheckRound], reruns: int, was_flaky: bool) -> int:
    """A pass must repeat. A failure stands whatever follows, so it is repeated only where that is cheap."""
    first, valid = rounds[0], counted(rounds)
    runs = [(name, check) for checks in valid for name, check in checks.items()]
    if not first or any(c.passed != first[name].passed or c.timed_out or c.lacked_room for name, c in runs):
        return 0
    seconds = seconds_of(first)
    if not all_pass(first):
        due = reruns if seconds < _QUICK_SECONDS else 0
    elif was_flaky or len(valid) < len(rounds):
        due = reruns * _FLAKY_FACTOR if seconds < _QUICK_SECONDS else reruns
    else:
        due = reruns if seconds < _LONG_SECONDS else min(reruns, 1)
    return max(0, due + 1 - len(valid))


def combine_reruns(rounds: list[CheckRound]) -> CheckRound:
    """Return each check's first run that failed, or else its first, with the outcomes of the others."""
    valid, combined = counted(rounds), {}
    for name in rounds[0]:
        runs = [checks[name] for checks in valid]
        shown = next((run for run in runs if not run.passed), runs[0])
        combined[name] = shown.model_copy(
            update={
                "reruns": [run.passed for run in runs if run is not shown],
                "crowded_out": sum(checks[name].crowded_out for checks in rounds),
                "kept": any(run.kept for run in runs),
            }
        )
    return combined


def cores_needed(earlier: CheckResult | None, timeout: float, cores: int) -> float:
    """Estimate the cores that a check keeps busy, from an earlier run of it."""
    if earlier is None or _was_cut_short(earlier):
        return 1
    if earlier.seconds > timeout / 2:
        return cores  # Company could slow it past its time limit.
    if earlier.seconds < _INSTANT_SECONDS:
        return _LEAST_CORES
    # On a busy machine it got less than it wanted. Believing that would start even more checks at once.
    wanted = min(earlier.busy_cores / max(1 - earlier.cpu_wait, _LEAST_SHARE), 1)
    busy = round(max(earlier.busy_cores, wanted) / _LEAST_CORES) * _LEAST_CORES
    return min(max(busy, _LEAST_CORES), cores)


def overdue_after(earlier: CheckResult | None) -> float:
    """Return the seconds after which a check probably hangs, so that no cores are held for it any more."""
    if earlier is None or _was_cut_short(earlier):
        return _LONG_SECONDS
    return _OVERDUE_FACTOR * max(earlier.seconds, _QUICK_SECONDS)


def _was_cut_short(check: CheckResult) -> bool:
    """A check that failed at once, or never ended, has not shown what it needs."""
    return check.timed_out or (check.seconds < _INSTANT_SECONDS and not check.passed)


def at_once(first: CheckRound, timeout: float, cores: int, beside_a_maker: bool) -> int:
    """Return how many rounds to start together. A maker is left half of the cores for its own commands."""
    most = max(cores_needed(check, timeout, cores) for check in first.values())
    return max(1, int(cores / most / (2 if beside_a_maker else 1)))
