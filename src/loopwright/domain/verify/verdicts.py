"""Decides whether a commit is done. Any doubt means that it is not."""

from typing import Literal

from pydantic import ValidationError

from loopwright.domain.common.base import Record, Ref, UserInput
from loopwright.domain.common.text import clip, one_line, short_command
from loopwright.domain.verify.checks import CheckResult
from loopwright.domain.verify.criteria import Criterion
from loopwright.domain.verify.guard.report import GuardReport, Reminder
from loopwright.domain.verify.proof.report import Proof
from loopwright.domain.verify.proof.spacing import mentions_spacing
from loopwright.domain.verify.scenes import CaptureResult, Difference

VerdictOutcome = Literal["passed", "gaps", "needs_human", "unverified"]
VerdictWord = Literal["PASS", "FAIL_WITH_FIXABLE_GAPS", "FAIL_REQUIRES_HUMAN"]

NOT_TAKEN = "no screenshot was taken"
_SECOND_ONLY = "(the second verifier)"
_MOST_GAPS, _MOST_FAILURES = 10, 50


class CriterionFinding(UserInput):
    id: str
    evidence: str
    met: bool


class Judgement(UserInput):
    """The verifier's structured answer. Evidence comes first, so that the verdict follows from it."""

    criteria: list[CriterionFinding]
    summary: str
    verdict: VerdictWord


class VisualFinding(UserInput):
    id: str
    evidence: str
    differences: list[Difference] = []
    met: bool


class VisualJudgement(UserInput):
    """The answer of a verifier that is shown screenshots: each gap is a difference."""

    criteria: list[VisualFinding]
    summary: str
    verdict: VerdictWord


class CriterionResult(Criterion):
    met: bool | None = None
    """This is None until the criterion has been checked or judged."""
    evidence: str = ""
    check: CheckResult | None = None
    sight: CaptureResult | None = None
    differences: list[Difference] = []


class EarlierRounds(Record):
    """What a run's verifications hand on to the next one."""

    gaps: list[Criterion] = []
    """Verifiers found these. Each holds the finding as its text."""
    failed: list[str] = []
    """These are the `code` digests of the commits that failed."""
    reminders: list[Reminder] = []


class SecondVerifier(Record):
    name: str
    model: str


class Verification(Record):
    """The whole evidence for one commit. It lives in the store."""

    commit: str
    outcome: VerdictOutcome
    summary: str
    criteria: list[CriterionResult]
    guard: GuardReport = GuardReport()
    proof: Proof | None = None
    questions: list[CriterionResult] = []
    """A verifier must answer these as it does the criteria: each earlier gap, and each doubt."""
    second: SecondVerifier | None = None
    """This verifier has yet to agree, because there are doubts."""
    must_be_tried: bool = False
    spacing_matters: bool = True
    """The goal speaks of spacing, so a blank line could meet it."""
    code: str = ""
    """This is a digest of the change, without its comments and spacing."""
    earlier: EarlierRounds = EarlierRounds()
    judged: bool = False
    remarks: list[str] = []
    """These are the verifiers' own summaries."""

    @property
    def unmet(self) -> list[CriterionResult]:
        return [each for each in (*self.criteria, *self.questions) if each.met is False]

    @property
    def checks(self) -> list[CheckResult]:
        return [each.check for each in self.criteria if each.check]

    def asked_of(self, verifier: str, second: bool = False) -> list[CriterionResult]:
        """Return what a verifier answers for. The second also takes all that needs no screenshot."""
        every = (*self.criteria, *self.questions)
        return [each for each in every if each.verifier == verifier or (second and not each.scene)]

    def pose_questions(self, second_model: str) -> None:
        """Add the earlier gaps that are due at this stage, and any doubts, to what must be answered."""
        last = self.criteria[-1]  # This is the goal, if there is one.
        stage = max(criterion.stage for criterion in self.criteria)
        due = [gap for gap in self.earlier.gaps if gap.stage <= stage]
        for number, gap in enumerate(due, 1):
            name = gap.verifier if any(c.verifier == gap.verifier for c in self.criteria) else last.verifier
            self.questions.append(CriterionResult(id=f"gap-{number}", text=gap.text, verifier=name))
        for number, text in enumerate(self.proof.doubts if self.proof else [], 1):
            doubt = CriterionResult(id=f"doubt-{number}", text=text, verifier=_SECOND_ONLY, stage=stage)
            self.questions.append(doubt)
            self.second = SecondVerifier(name=last.verifier, model=second_model)

    def handed_on(self) -> EarlierRounds:
        """Add this round to the earlier ones."""
        earlier, refused = self.earlier, self.judged and self.outcome == "gaps"
        found = [
            Criterion(
                id=each.id, text=one_line(each.evidence, 1500), verifier=each.verifier, stage=each.stage
            )
            for each in self.unmet
            if refused and not each.id.startswith("gap-")
        ]
        if refused and not self.unmet:
            found.append(Criterion(id="goal", text=one_line(self.summary, 1500)))
        failed = [self.code] if refused or self.unmet else []
        return EarlierRounds(
            gaps=list({gap.text: gap for gap in (*earlier.gaps, *found)}.values())[-_MOST_GAPS:],
            failed=[*earlier.failed, *failed][-_MOST_FAILURES:],
            reminders=[*earlier.reminders, *self.guard.reminders],
        )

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
            proof=one_line(self.proof.summary, 600) if self.proof else "",
            second=self.second,
            obstacle=next(filter(None, (c.check.obstacle for c in self.unmet if c.check)), ""),
            reused=any(check.kept for check in self.checks),
            unsteady=any(check.is_unsteady for check in self.checks),
            any_spacing=self.judged and not (self.spacing_matters or mentions_spacing(self.summary)),
        )


class DiffRefs(Record):
    files: Ref
    diff: Ref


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
    proof: str = ""
    second: SecondVerifier | None = None
    """A pass stands only once this verifier has agreed."""
    any_spacing: bool = False
    """The verdict also holds for the same files with other blank lines."""
    obstacle: str = ""
    """A check failed for its environment. This has the cause and the remedy."""
    reused: bool = False
    """It rests on results that an earlier run has kept."""
    changes: DiffRefs | None = None
    """The verifiers are to be shown these."""
    reruns_due: bool = False
    unsteady: bool = False
    """A check has both passed and failed."""

    @property
    def needs_a_person(self) -> str:
        guard = f"The guard asks: {self.question}" if self.question else ""
        verifier = f"The verifier asks: {self.reason}" if self.outcome == "needs_human" else ""
        return f"{guard} {verifier}".strip()

    @property
    def headline(self) -> str:
        words = {"passed": "passed", "gaps": "not met", "needs_human": "needs a person"}
        return f"{words.get(self.outcome, 'not verified')}: {self.reason}"


def after_judgement(
    checked: Verification, answer: str, verifier: str = "", second: bool = False, tried: bool = True
) -> Verification:
    """Add a verifier's answer to the evidence. `tried` says whether it ran anything itself."""
    if checked.outcome == "gaps":
        return checked
    asked = checked.asked_of(verifier, second)
    try:
        judgement = VisualJudgement.model_validate_json(answer, strict=True)  # It reads both forms.
    except ValidationError:
        return _unverified(checked, "its answer was not a verdict in the required form")
    if sorted(finding.id for finding in judgement.criteria) != sorted(each.id for each in asked):
        return _unverified(checked, "it did not answer each criterion exactly once")
    if not all(finding.evidence.strip() for finding in judgement.criteria):
        return _unverified(checked, "it gave no evidence for a criterion")

    for finding in judgement.criteria:
        finding.met = finding.met and not finding.differences
    findings = {finding.id: dict(finding) for finding in judgement.criteria}
    result = checked.model_copy(update={"outcome": "gaps", "summary": judgement.summary, "judged": True})
    result.criteria = [each.model_copy(update=findings.get(each.id)) for each in checked.criteria]
    result.questions = [each.model_copy(update=findings.get(each.id)) for each in checked.questions]
    result.remarks = _distinct([*checked.remarks, clip(judgement.summary.strip(), 2000)])
    if judgement.verdict == "FAIL_REQUIRES_HUMAN":
        result.outcome = "needs_human"
    elif result.unmet:
        result.summary = "; ".join(f"{each.id}: {each.evidence}" for each in result.unmet)
    elif judgement.verdict == "PASS":
        if checked.must_be_tried and not (tried or any(each.sight for each in asked)):
            return _unverified(checked, "it passed the change without running anything to try it")
        result.outcome = "passed"
        if second and checked.proof:
            result.second, result.proof = None, checked.proof.seconded()
    return result


def combined(checked: Verification, parts: list[tuple[Verdict, Verification]]) -> Verification:
    """All verifiers must pass. Gaps come first, since the maker can act on them."""
    order: list[VerdictOutcome] = ["gaps", "unverified", "needs_human", "passed"]
    outcome = min((verdict.outcome for verdict, _ in parts), key=order.index, default=order[1])
    summary = " ".join(dict.fromkeys(verdict.reason for verdict, _ in parts if verdict.outcome == outcome))
    valid = [part for verdict, part in parts if verdict.outcome != "unverified"]
    before = {each.id: each for each in (*checked.criteria, *checked.questions)}
    answered = {c.id: c for part in valid for c in (*part.criteria, *part.questions) if c != before[c.id]}
    result = checked.model_copy(update={"outcome": outcome, "summary": summary, "judged": bool(valid)})
    result.criteria = [answered.get(each.id, each) for each in checked.criteria]
    result.questions = [answered.get(each.id, each) for each in checked.questions]
    result.remarks = _distinct([remark for part in valid for remark in part.remarks])
    return result


def with_judgement(checked: Verification, judged: Verification) -> Verification:
    """Carry a judgement over to the evidence of all the reruns, unless they leave more to answer."""
    before, now = ([each.text for each in part.questions] for part in (judged, checked))
    if checked.outcome == "gaps" or not judged.judged or (before != now and judged.outcome != "gaps"):
        return checked
    checks = {each.id: each.check for each in checked.criteria}
    criteria = [each.model_copy(update={"check": checks.get(each.id)}) for each in judged.criteria]
    return judged.model_copy(update={"criteria": criteria, "guard": checked.guard})


def _distinct(texts: list[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, texts)))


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
    gaps = [f"`{short_command(check.command)}` failed ({check.outcome})" for check in failed]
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
