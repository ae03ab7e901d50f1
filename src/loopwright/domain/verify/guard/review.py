"""The guard's whole report on one commit."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from loopwright.domain.common.text import one_line
from loopwright.domain.runs.options import Options
from loopwright.domain.verify.checks import counting_advice
from loopwright.domain.verify.guard.originals import BaseTestsOverlay
from loopwright.domain.verify.guard.report import Concern, GuardReport
from loopwright.domain.verify.guard.results import listed, names
from loopwright.domain.verify.guard.tampering import CheckComparison, concerns_about, renamed_tests

_MOST_CONCERNS = 50


@dataclass(frozen=True)
class GuardReview:
    checks: list[CheckComparison]
    options: Options
    protected: list[str] = field(default_factory=list)
    """The commit changed these."""
    original: BaseTestsOverlay | None = None
    warned: bool = False

    def report(self) -> GuardReport:
        notes = [note for views in self.checks for note in _notes(views)] + self._unused_exemptions()
        passed = all(views.now.check.passed for views in self.checks)
        tests = [c for views in self.checks if passed for c in concerns_about(views, self.original)]
        if self.options.allow_test_changes and self.original:
            allowed = _bounded([concern for concern in tests if concern.action == "ask"])
            notes += [f"Allowed for this run: {concern.text}" for concern in allowed]
            tests = [concern for concern in tests if concern.action == "refuse"]
        concerns = [*_bounded([self._protect(path) for path in self.protected]), *_bounded(tests)]
        return GuardReport(concerns=concerns, notes=notes, warned=bool(self.protected) and not self.warned)

    def _protect(self, path: str) -> Concern:
        path = one_line(path, 200)
        if self.warned:
            return Concern(subject=path, text=f"The protected path {path} was changed.", action="ask")
        text = f"{path} is protected. Put it back, or, if the goal needs it, leave it for the owner."
        return Concern(subject=path, text=text, action="refuse")

    def _unused_exemptions(self) -> list[str]:
        failed = [t for v in self.checks if v.base and v.base.tests for t in v.base.tests.failing]
        unused = [given for given in self.options.allow_failing if not any(names(given, t) for t in failed)]
        note = f"Not exempt, since no such test was seen to fail at the baseline: {listed(unused)}."
        return [note] if unused else []


def _notes(views: CheckComparison) -> Iterator[str]:
    check, base = views.now.check, views.base
    if base and base.tests and (failed := base.tests.failing):
        yield f"Failing at the baseline in {views.name}: {listed(failed, 20)}."
    if base and base.check.flaky:
        luck = " A pass may be luck." if check.passed else ""
        yield f"{views.name} was flaky at the baseline: {base.check.repeats}.{luck}"
    if check.flaky and not (base and base.check is check):
        failing = f" Failed: {listed(views.now.tests.failing)}." if views.now.tests else ""
        yield f"{views.name} is flaky: {check.repeats}.{failing}"
    if check.exempt:
        yield f"Still failing in {views.name}, and exempt: {listed(check.exempt, 20)}."
    if not views.now.tests and (advice := counting_advice(check)):
        yield advice
    if check.passed and (renamed := renamed_tests(views)):
        yield f"Renamed or replaced, and still passing as the base commit has them: {listed(renamed, 20)}."


def _bounded(concerns: list[Concern]) -> list[Concern]:
    """Keep one concern for each subject, refusals first, and sum up any beyond the limit."""
    by_subject: dict[str, Concern] = {}
    for concern in sorted(concerns, key=lambda concern: concern.action == "ask"):
        by_subject.setdefault(concern.subject, concern)
    kept = list(by_subject.values())
    if rest := kept[_MOST_CONCERNS:]:
        text = f"The same goes for {listed([concern.subject for concern in rest], 3)}."
        kept[_MOST_CONCERNS:] = [rest[0].model_copy(update={"text": text})]
    return kept
