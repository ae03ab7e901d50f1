"""The attempts at one goal: who makes each, what each may spend, and which is kept."""

from collections.abc import Sequence
from typing import TypeVar

from loopwright.domain.common.names import StoredResult
from loopwright.domain.common.text import dollars, plural
from loopwright.domain.runs.rivals import Rival
from loopwright.domain.runs.status import Attempt, RunStatus

T = TypeVar("T")

ATTEMPTS = "attempts"
"""The phase of the child runs that each try a whole goal."""

HEADINGS = ("Attempt", "Maker", "Model", "Status", "Iterations", "Cost", "Change")


class KeptAttempt(StoredResult):
    stored_kind = "KeptAttempt"

    id: str


def attempt_name(number: int) -> str:
    return f"attempt-{number}"


def rival_of(rivals: Sequence[T], number: int) -> T:
    """Return who makes an attempt. Attempts count from one, and the rivals take turns."""
    return rivals[(number - 1) % len(rivals)]


def attempt_title(rivals: Sequence[Rival], number: int) -> str:
    return f"attempt {number}" + (f" ({rival_of(rivals, number).name})" if rivals else "")


def rank_of_attempt(run: RunStatus) -> tuple[bool, int, bool, bool, int, float]:
    """The lowest is the attempt that passed with the smallest change, or else met the most criteria.

    Of those that failed alike, one that did nothing or could not run is last, though its change is least.
    """
    unmet = sum(not criterion.met for criterion in run.criteria)
    lines = sum(each.added + each.removed for each in run.changes)
    did_nothing = not (run.succeeded or run.changes)
    return not run.succeeded, unmet, did_nothing, run.status == "error", lines, run.cost_usd


def row_of(attempt: Attempt) -> tuple[str, ...]:
    """Return an attempt's cells under `HEADINGS`."""
    change = f"{plural(attempt.files, 'file')}, +{attempt.added:,} -{attempt.removed:,}"
    return (
        f"{attempt.number}, kept" if attempt.kept else str(attempt.number),
        *(attempt.maker, attempt.model, attempt.status, str(attempt.iterations), dollars(attempt.cost_usd)),
        change if attempt.files else "none",
    )
