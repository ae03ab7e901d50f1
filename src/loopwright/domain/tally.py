"""What the checks and the guard, with no model, make of a commit."""

from loopwright.domain.checks import CheckResult
from loopwright.domain.criteria import Criterion
from loopwright.domain.guard.report import GuardReport
from loopwright.domain.text import one_line
from loopwright.domain.verdicts import CriterionResult, Verification
from loopwright.domain.visual.scenes import Sight

NOT_TAKEN = "no screenshot was taken"


def after_checks(
    commit: str,
    criteria: list[Criterion],
    checks: dict[str, CheckResult],
    guard: GuardReport | None = None,
    sights: dict[str, Sight] | None = None,
) -> Verification:
    """Checks, screenshots and the guard can fail a commit, but never pass it."""
    guard = guard or GuardReport()
    results = [CriterionResult(**criterion.model_dump()) for criterion in criteria]
    for result in results:
        result.check = check = checks.get(result.id)
        if check and not result.measured:
            result.met, result.evidence = check.passed, check.outcome
        if result.scene:
            result.sight = sight = (sights or {}).get(result.scene.key, Sight(fault=NOT_TAKEN))
            if sight.fault:
                result.met, result.evidence = False, sight.fault
    failed = [result.check for result in results if result.check and result.met is False]
    gaps = [f"`{one_line(check.command)}` failed ({check.outcome})" for check in failed]
    unseen = (f"{r.scene.title}: {r.evidence}" for r in results if r.scene and r.met is False)
    gaps += dict.fromkeys(unseen)
    gaps += [concern.text for concern in guard.concerns if concern.action == "refuse"]
    return Verification(
        commit=commit,
        outcome="gaps" if gaps else "unverified",
        summary="; ".join(gaps) or "The verifier has not judged it.",
        criteria=results,
        guard=guard,
    )
