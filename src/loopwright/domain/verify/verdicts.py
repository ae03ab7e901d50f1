"""Decides whether a commit is done. Any doubt means that it is not."""

from typing import Literal

from pydantic import ValidationError

from loopwright.domain.common.base import Record, Ref, UserInput
from loopwright.domain.common.text import one_line
from loopwright.domain.verify.checks import CheckResult
from loopwright.domain.verify.criteria import Criterion
from loopwright.domain.verify.guard.report import GuardReport
from loopwright.domain.verify.scenes import CaptureResult, Difference

VerdictOutcome = Literal["passed", "gaps", "needs_human", "unverified"]
_VerdictWord = Literal["PASS", "FAIL_WITH_FIXABLE_GAPS", "FAIL_REQUIRES_HUMAN"]

NOT_TAKEN = "no screenshot was taken"


class CriterionFinding(UserInput):
    id: str
    evidence: str
    met: bool


class Judgement(UserInput):
    """The verifier's structured answer. Evidence comes first, so that the verdict follows from it."""

    criteria: list[CriterionFinding]
    summary: str
    verdict: _VerdictWord


class VisualFinding(UserInput):
    id: str
    evidence: str
    differences: list[Difference] = []
    met: bool


class VisualJudgement(UserInput):
    """The answer of a verifier that is shown screenshots: each gap is a difference."""

    criteria: list[VisualFinding]
    summary: str
    verdict: _VerdictWord


class CriterionResult(Criterion):
    met: bool | None = None
    """This is None until the criterion has been checked or judged."""
    evidence: str = ""
    check: CheckResult | None = None
    sight: CaptureResult | None = None
    differences: list[Difference] = []


class Verification(Record):
    """The whole evidence for one commit. It lives in the store."""

    commit: str
    outcome: VerdictOutcome
    summary: str
    criteria: list[CriterionResult]
    guard: GuardReport = GuardReport()

    def verdict(self, stored_as: Ref) -> "Verdict":
        asks = [concern.text for concern in self.guard.concerns if concern.action == "ask"]
        more = f" And {len(asks) - 5} more; `loopwright status` lists all." if len(asks) > 5 else ""
        return Verdict(
            outcome=self.outcome,
            reason=one_line(self.summary, 600),
            evidence=stored_as,
            question=one_line(" ".join(asks[:5]), 1200) + more,
            notes=[one_line(note, 600) for note in self.guard.notes[:10]],
            warned=self.guard.warned,
        )


class Verdict(Record):
    """What a workflow needs to know of a `Verification`."""

    outcome: VerdictOutcome
    reason: str
    evidence: Ref
    question: str = ""
    """A person must allow this before the commit is accepted."""
    notes: list[str] = []
    warned: bool = False
    out_of_budget: bool = False

    @property
    def needs_a_person(self) -> str:
        guard = f"The guard asks: {self.question}" if self.question else ""
        verifier = f"The verifier asks: {self.reason}" if self.outcome == "needs_human" else ""
        return f"{guard} {verifier}".strip()

    @property
    def headline(self) -> str:
        words = {"passed": "passed", "gaps": "not met", "needs_human": "needs a person"}
        return f"{words.get(self.outcome, 'not verified')}: {self.reason}"


def after_judgement(checked: Verification, answer: str, verifier: str = "") -> Verification:
    """Each verifier answers for its own criteria, and only those are kept."""
    if checked.outcome == "gaps":
        return checked
    checked = checked.model_copy(update={"criteria": [c for c in checked.criteria if c.verifier == verifier]})
    try:
        judgement = VisualJudgement.model_validate_json(answer, strict=True)  # It reads both forms.
    except ValidationError:
        return _unverified(checked, "its answer was not a verdict in the required form")
    findings = {finding.id: finding for finding in judgement.criteria}
    if sorted(f.id for f in judgement.criteria) != sorted(c.id for c in checked.criteria):
        return _unverified(checked, "it did not answer each criterion exactly once")
    if not all(finding.evidence.strip() for finding in judgement.criteria):
        return _unverified(checked, "it gave no evidence for a criterion")

    for finding in judgement.criteria:
        finding.met = finding.met and not finding.differences
    criteria = [c.model_copy(update=dict(findings[c.id])) for c in checked.criteria]
    unmet = [f"{criterion.id}: {criterion.evidence}" for criterion in criteria if not criterion.met]
    outcome: VerdictOutcome = "gaps"
    summary = judgement.summary
    if judgement.verdict == "FAIL_REQUIRES_HUMAN":
        outcome = "needs_human"
    elif unmet:
        summary = "; ".join(unmet)
    elif judgement.verdict == "PASS":
        outcome = "passed"
    return checked.model_copy(update={"outcome": outcome, "summary": summary, "criteria": criteria})


def findings_in(answer: str) -> dict[str, bool]:
    """Map each id to whether it is met. An id answered both ways is not; an invalid answer has none."""
    try:
        findings = Judgement.model_validate_json(answer, strict=True).criteria
    except ValidationError:
        return {}
    return {finding.id: finding.met for finding in sorted(findings, key=lambda finding: not finding.met)}


def combined(checked: Verification, parts: list[tuple[Verdict, Verification]]) -> Verification:
    """All verifiers must pass. Gaps come first, since the maker can act on them."""
    order: list[VerdictOutcome] = ["gaps", "unverified", "needs_human", "passed"]
    outcome = min((verdict.outcome for verdict, _ in parts), key=order.index, default=order[1])
    judged = {c.id: c for verdict, part in parts if verdict.outcome != "unverified" for c in part.criteria}
    summary = " ".join(dict.fromkeys(verdict.reason for verdict, _ in parts if verdict.outcome == outcome))
    criteria = [judged.get(criterion.id, criterion) for criterion in checked.criteria]
    return checked.model_copy(update={"outcome": outcome, "summary": summary, "criteria": criteria})


def _unverified(checked: Verification, why: str) -> Verification:
    return checked.model_copy(update={"outcome": "unverified", "summary": why})


def after_checks(
    commit: str,
    criteria: list[Criterion],
    checks: dict[str, CheckResult],
    guard: GuardReport | None = None,
    sights: dict[str, CaptureResult] | None = None,
) -> Verification:
    """Checks, screenshots and the guard can fail a commit, but never pass it."""
    guard = guard or GuardReport()
    results = [CriterionResult(**criterion.model_dump()) for criterion in criteria]
    for result in results:
        result.check = check = checks.get(result.id)
        if check and not result.measured:
            result.met, result.evidence = check.passed, check.outcome
        if result.scene:
            result.sight = sight = (sights or {}).get(result.scene.key, CaptureResult(fault=NOT_TAKEN))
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
