"""The decision that users rely on: is this commit done? Any doubt is a no."""

from typing import Literal

from pydantic import ValidationError

from loopwright.domain.base import Model, Ref, Strict
from loopwright.domain.checks import CheckResult
from loopwright.domain.criteria import Criterion
from loopwright.domain.guard.report import GuardReport
from loopwright.domain.text import one_line
from loopwright.domain.visual.scenes import Difference, Sight

Outcome = Literal["passed", "gaps", "needs_human", "unverified"]
_Word = Literal["PASS", "FAIL_WITH_FIXABLE_GAPS", "FAIL_REQUIRES_HUMAN"]


class Finding(Strict):
    id: str
    evidence: str
    met: bool


class Judgement(Strict):
    """The verifier's structured answer. Evidence comes first, so that the verdict follows from it."""

    criteria: list[Finding]
    summary: str
    verdict: _Word


class VisualFinding(Strict):
    id: str
    evidence: str
    differences: list[Difference] = []
    met: bool


class VisualJudgement(Strict):
    """The answer of a verifier that is shown screenshots: each gap is a difference."""

    criteria: list[VisualFinding]
    summary: str
    verdict: _Word


class CriterionResult(Criterion):
    met: bool | None = None
    """None until it has been checked or judged."""
    evidence: str = ""
    check: CheckResult | None = None
    sight: Sight | None = None
    differences: list[Difference] = []


class Verification(Model):
    """The whole evidence for one commit. It lives in the store."""

    commit: str
    outcome: Outcome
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


class Verdict(Model):
    """What a workflow needs to know of a `Verification`."""

    outcome: Outcome
    reason: str
    evidence: Ref
    question: str = ""
    """What the guard needs a person to allow before this commit is accepted."""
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
        judgement = VisualJudgement.model_validate_json(answer, strict=True)  # the wider of the two forms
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
    outcome: Outcome = "gaps"
    summary = judgement.summary
    if judgement.verdict == "FAIL_REQUIRES_HUMAN":
        outcome = "needs_human"
    elif unmet:
        summary = "; ".join(unmet)
    elif judgement.verdict == "PASS":
        outcome = "passed"
    return checked.model_copy(update={"outcome": outcome, "summary": summary, "criteria": criteria})


def findings_in(answer: str) -> dict[str, bool]:
    """By id; empty if the answer is no judgement. An id that is answered both ways is not met."""
    try:
        findings = Judgement.model_validate_json(answer, strict=True).criteria
    except ValidationError:
        return {}
    return {finding.id: finding.met for finding in sorted(findings, key=lambda finding: not finding.met)}


def combined(checked: Verification, parts: list[tuple[Verdict, Verification]]) -> Verification:
    """All verifiers must pass. Gaps come first, since the maker can act on them."""
    order: list[Outcome] = ["gaps", "unverified", "needs_human", "passed"]
    outcome = min((verdict.outcome for verdict, _ in parts), key=order.index, default=order[1])
    judged = {c.id: c for verdict, part in parts if verdict.outcome != "unverified" for c in part.criteria}
    summary = " ".join(dict.fromkeys(verdict.reason for verdict, _ in parts if verdict.outcome == outcome))
    criteria = [judged.get(criterion.id, criterion) for criterion in checked.criteria]
    return checked.model_copy(update={"outcome": outcome, "summary": summary, "criteria": criteria})


def _unverified(checked: Verification, why: str) -> Verification:
    return checked.model_copy(update={"outcome": "unverified", "summary": why})
