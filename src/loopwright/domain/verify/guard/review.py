"""The guard's whole report on one commit."""

import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from loopwright.domain.common.text import one_line
from loopwright.domain.runs.options import Options
from loopwright.domain.verify.checks import counting_advice
from loopwright.domain.verify.guard.change import Change
from loopwright.domain.verify.guard.originals import BaseTestsOverlay
from loopwright.domain.verify.guard.report import Concern, GuardReport, Reminder
from loopwright.domain.verify.guard.results import listed, names
from loopwright.domain.verify.guard.tampering import CheckComparison, concerns_about, renamed_tests
from loopwright.domain.workspace.credentials import ENDS_ENCRYPTION, UNENCRYPTED, FoundSecret

_MOST_CONCERNS = 50
_IDLE_TESTS = Concern(
    subject="the new tests",
    text="The new tests prove nothing: with the base's code in place of the change, the checks that run "
    "them show no failure. Add a test that fails without the change, where a check runs it and does not "
    "skip it. If the change is meant to keep all behaviour, leave it as it is.",
    action="refuse",
)


@dataclass(frozen=True)
class GuardReview:
    checks: list[CheckComparison]
    options: Options
    protected: list[str] = field(default_factory=list)
    """The commit changed these."""
    original: BaseTestsOverlay | None = None
    change: Change = field(default_factory=Change)
    left_out: list[str] = field(default_factory=list)
    """These were too large to commit."""
    withheld: list[FoundSecret] = field(default_factory=list)
    """The files with these were kept out of the commit."""
    committed_secrets: list[FoundSecret] = field(default_factory=list)
    """These are on a branch that someone else wrote."""
    is_published: bool = False
    """That branch was pushed already, so asking about its secrets would only hold up a review."""
    idle_tests: bool = False
    """The maker changed source and added tests, and none of them fails without the change."""
    reminded: Collection[Reminder] = ()

    def report(self) -> GuardReport:
        notes = [note for views in self.checks for note in _notes(views, self.change)]
        notes += self._unused_exemptions()
        passed = all(views.now.check.passed for views in self.checks)
        tests = [c for v in self.checks if passed for c in concerns_about(v, self.original, self.change)]
        if self.options.allow_test_changes and self.original:
            allowed = _bounded([concern for concern in tests if concern.action == "ask"])
            notes += [f"Allowed for this run: {concern.text}" for concern in allowed]
            tests = [concern for concern in tests if concern.action == "refuse"]
        once: dict[Reminder, list[Concern]] = {
            "protected": _bounded([self._protect(path) for path in self.protected]),
            "too_large": [self._too_large(files) for files in self.left_out],
            "idle_tests": [_IDLE_TESTS] if self.idle_tests and "idle_tests" not in self.reminded else [],
        }
        committed = _bounded(list(map(_committed, self.committed_secrets)))
        notes += [concern.text for concern in committed if self.is_published]
        secrets = [*map(_withheld, self.withheld), *([] if self.is_published else committed)]
        concerns = [*secrets, *itertools.chain(*once.values()), *_bounded(tests)]
        reminders = [name for name, found in once.items() if found and name not in self.reminded]
        return GuardReport(concerns=concerns, notes=notes, warned=bool(reminders), reminders=reminders)

    def _protect(self, path: str) -> Concern:
        path = one_line(path, 200)
        if "protected" in self.reminded:
            return Concern(subject=path, text=f"The protected path {path} was changed.", action="ask")
        text = f"{path} is protected. Put it back, or, if the goal needs it, leave it for the owner."
        return Concern(subject=path, text=text, action="refuse")

    def _too_large(self, files: str) -> Concern:
        if "too_large" in self.reminded:
            text = f"The result lacks {files}, which the maker kept although it is over `max_commit_size`."
            return Concern(subject=files, text=text, action="ask")
        text = f"{files} is too large to commit. Delete it, or, if the goal needs it, leave it for the owner."
        return Concern(subject=files, text=text, action="refuse")

    def _unused_exemptions(self) -> list[str]:
        failed = [t for v in self.checks if v.base and v.base.tests for t in v.base.tests.failing]
        unused = [given for given in self.options.allow_failing if not any(names(given, t) for t in failed)]
        note = f"Not exempt, since no such test was seen to fail at the baseline: {listed(unused)}."
        return [note] if unused else []


def _withheld(secret: FoundSecret) -> Concern:
    text = (
        f"{secret} looks like a secret, so the file's changes were not committed or checked. Remove it, and "
        "read the value from the environment. If it is a fake that the work needs, leave it for the owner."
    )
    if secret.kind in (UNENCRYPTED, ENDS_ENCRYPTION):
        text = (
            f"{secret}: its changes were not committed, as only the owner may turn encryption off. "
            "Put that part of .gitattributes back or, if the goal needs it, leave it for the owner."
        )
    return Concern(subject=str(secret), text=text, action="refuse")


def _committed(secret: FoundSecret) -> Concern:
    return Concern(
        subject=str(secret), text=f"The branch adds what looks like a secret: {secret}.", action="ask"
    )


def _notes(views: CheckComparison, change: Change) -> Iterator[str]:
    check, base = views.now.check, views.base
    if check.kept:
        yield f"An earlier run measured {views.name} on the same files, so it was not run again."
    if base and base.tests and (failed := base.tests.failing):
        yield f"Failing at the baseline in {views.name}: {listed(failed, 20)}."
        if views.now.tests and set(failed).intersection(views.now.tests.failing).difference(check.exempt):
            yield "The result must make these pass. --allow-failing TEST exempts one outside the goal."
    if base and base.check.flaky:
        yield f"{views.name} was flaky at the baseline: {base.check.repeats}."
    if check.flaky and not (base and base.check is check):
        failing = f" Failed: {listed(views.now.tests.failing)}." if views.now.tests else ""
        yield f"{views.name} is flaky: {check.repeats}.{failing}"
    if check.exempt:
        yield f"Still failing in {views.name}, and exempt: {listed(check.exempt, 20)}."
    if not views.now.tests and (advice := counting_advice(check)):
        yield advice
    if check.passed and (renamed := renamed_tests(views, change)):
        yield f"Renamed or moved, and still passing as the base commit has them: {listed(renamed, 20)}."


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
