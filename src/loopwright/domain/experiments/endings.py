"""When a search stops, and what its verdicts mean for it."""

from loopwright.domain.experiments.log import Result
from loopwright.domain.experiments.search import Search
from loopwright.domain.options import Limits
from loopwright.domain.status import Ending
from loopwright.domain.text import plural
from loopwright.domain.verdicts import Verdict


def stop_for(search: Search, limits: Limits) -> Ending | None:
    if search.tried >= limits.max_iterations:
        return Ending(status="max_iterations", reason="No experiment is left.")
    if search.idle_rounds >= limits.max_stalls:
        return Ending(status="stalled", reason=f"{plural(search.idle_rounds, 'round')} changed nothing.")
    return None


def with_caveat(search: Search, ending: Ending) -> Ending:
    """A search that was cut short leaves a branch that could be taken for a result."""
    if not search.best or search.confirmation:
        return ending
    caveat = f"The best so far, experiment {search.best}, is on the branch, but its gain is not confirmed."
    return ending.model_copy(update={"reason": f"{ending.reason} {caveat}"})


def checked_result(checked: Verdict) -> tuple[Result, str] | None:
    """Nobody is asked to allow an experiment: what the guard would ask about disqualifies it."""
    if checked.question:
        return "disqualified", checked.question
    return ("failed", checked.reason) if checked.outcome == "gaps" else None


def judged_ending(search: Search, verdict: Verdict, stop: Ending) -> Ending:
    """For a confirmed gain that meets the target."""
    assert search.confirmation
    gain = search.confirmation.sentence
    if verdict.outcome == "passed" and not verdict.question:
        early = "" if stop.status in ("max_iterations", "stalled") else f" {stop.reason}"
        return Ending(status="verified", reason=gain + early)
    if verdict.outcome == "gaps":
        return Ending(status=stop.status, reason=f"{gain} But this is not met: {verdict.reason}")
    status = "out_of_budget" if verdict.out_of_budget else "unverified"
    return Ending(
        status=status, reason=f"{gain} But it is not verified: {verdict.question or verdict.reason}"
    )
