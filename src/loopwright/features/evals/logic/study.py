"""Which trials an improver studies."""

from collections.abc import Iterable

from loopwright.features.evals.logic.costs import cost_of
from loopwright.features.evals.schema.results import TrialResult

_MOST_STUDIED = 8


def worth_studying(trials: Iterable[TrialResult]) -> list[TrialResult]:
    """Return one trial for each of a few cases: failures, or if there are none, the dearest passes."""
    graded = [trial for trial in trials if trial.outcome != "error"]
    failed = [trial for trial in graded if trial.outcome == "failed"]
    chosen: dict[str, TrialResult] = {}
    for trial in failed or sorted(graded, key=cost_of, reverse=True):
        chosen.setdefault(trial.case, trial)
    return list(chosen.values())[:_MOST_STUDIED]
