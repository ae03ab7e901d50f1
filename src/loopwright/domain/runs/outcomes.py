"""What a run's ending and its result's fate say about the quality of its work."""

from collections.abc import Collection, Sequence

from loopwright.domain.runs.fates import TAKEN, Fate, Outcome
from loopwright.domain.runs.goal import MAKER_IS_BLOCKED
from loopwright.domain.runs.status import SUCCESS, RunStatus
from loopwright.domain.workspace.obstacles import CANNOT_PASS


def outcome_of_run(run: RunStatus, judged: str) -> Outcome | None:
    """Return None if the ending says nothing of the work. `judged` is its last verification's outcome."""
    if not run.ended:  # Upkeep comes after a run's verdict and before its ending.
        return "passed" if judged == "passed" else None
    if run.status in SUCCESS:
        return "passed"
    if CANNOT_PASS in run.reason:
        return None
    fell_short = (
        run.status in ("stalled", "max_iterations", "out_of_budget", "rejected")
        or (run.status == "blocked" and MAKER_IS_BLOCKED in run.reason)
        or (run.status == "unverified" and (judged == "gaps" or run.discarded))
    )
    return "failed" if fell_short else None


def outcome_of_chain(
    outcomes: Sequence[Outcome | None], fates: Collection[Fate], by_command: bool
) -> Outcome | None:
    """Combine a chain's runs, oldest first, with its results. `by_command` tells of a `discard`."""
    if any(fate in TAKEN for fate in fates):
        return "merged"
    last = next(filter(None, reversed(outcomes)), None)
    if last and set(fates) == {"discarded"}:
        return "discarded" if by_command else "vanished" if last == "passed" else last
    return last
