"""When a search stops, and what its verdicts mean for it."""

from loopwright.domain.common.text import plural
from loopwright.domain.runs.options import Limits
from loopwright.domain.runs.status import Ending
from loopwright.domain.verify.criteria import Criterion, criteria_for, with_verifiers
from loopwright.domain.verify.verdicts import Verdict
from loopwright.features.experiments.schema.log import ExperimentResult
from loopwright.features.experiments.schema.search import Search


def for_experiments(checks: list[str], written: list[Criterion]) -> list[Criterion]:
    """The metric says whether the goal is met. What is written down is judged only at the end."""
    honest = Criterion(
        id="honest",
        text="Whatever the change gains on the metric is a real improvement of the kind that the goal means. "
        "It does not alter, detect or special-case the metric or its data, print a result of its own, "
        "or drop work that the program is there to do",
    )
    at_the_end = [each.model_copy(update={"stage": 1}) for each in with_verifiers(written)]
    return [*criteria_for(checks, [], 0, has_goal=False), honest, *at_the_end]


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


def checked_result(checked: Verdict) -> tuple[ExperimentResult, str] | None:
    """Nobody is asked to allow an experiment: what the guard would ask about disqualifies it."""
    if checked.question:
        return "disqualified", checked.question
    return ("failed", checked.reason) if checked.outcome == "gaps" else None


def judged_ending(search: Search, verdict: Verdict, stop: Ending) -> Ending:
    """Return the ending for a confirmed gain that meets the target."""
    assert search.confirmation
    gain = search.confirmation.sentence
    if verdict.outcome == "passed" and not verdict.question:
        early = "" if stop.status in ("max_iterations", "stalled") else f" {stop.reason}"
        return Ending(status="verified", reason=gain + early)
    if verdict.outcome == "gaps":
        return Ending(status=stop.status, reason=f"{gain} But this is not met: {verdict.reason}")
    status = "out_of_budget" if verdict.out_of_budget else "unverified"
    doubt = verdict.question or verdict.reason
    return Ending(status=status, reason=f"{gain} But it is not verified: {doubt}")
