"""What the checks and the guard, with no model, make of a commit."""

from loopwright.domain.checks import CheckResult
from loopwright.domain.criteria import Criterion
from loopwright.domain.guard.report import GuardReport
from loopwright.domain.text import one_line
from loopwright.domain.verdicts import CriterionResult, Verification


def after_checks(
    commit: str, criteria: list[Criterion], checks: dict[str, CheckResult], guard: GuardReport | None = None
) -> Verification:
    """Checks and the guard can fail a commit, but never pass it."""
    guard = guard or GuardReport()
    results = [CriterionResult(**criterion.model_dump()) for criterion in criteria]
    for result in results:
        result.check = check = checks.get(result.id)
        if check and not result.measured:
            result.met, result.evidence = check.passed, check.outcome
    failed = [result.check for result in results if result.check and result.met is False]
    gaps = [f"`{one_line(check.command)}` failed ({check.outcome})" for check in failed]
    gaps += [concern.text for concern in guard.concerns if concern.action == "refuse"]
    return Verification(
        commit=commit,
        outcome="gaps" if gaps else "unverified",
        summary="; ".join(gaps) or "The verifier has not judged it.",
        criteria=results,
        guard=guard,
    )
