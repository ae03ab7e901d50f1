"""An evaluation as it was pinned, and the report that its stored results add up to."""

from loopwright.domain.base import Model, Ref
from loopwright.domain.errors import LoopwrightError
from loopwright.domain.evals.results import (
    CaseResult,
    Evaluation,
    Rule,
    Shift,
    TrialResult,
    Tried,
    case_results,
    comparisons,
    summarise_arm,
)
from loopwright.domain.evals.suites import Case
from loopwright.domain.text import plural

MOST_TRIALS = 3000
"""Of one evaluation, whose history has an entry for each."""
_MOST_IN_SEQUENCE = 1000
MOST_LESSONS = 200
"""Of one night. A lesson takes three times a trial's room in the history."""


class Suite(Model):
    """With each case's commit, rubric and files resolved."""

    name: str
    path: str
    cases: list[Case]
    target: str = ""
    """The SKILL.md or agent file that it tests, as in `Entry.file`."""
    skill: str = ""
    agent: str = ""
    judges: bool = False
    """Whether the target tells a verifier what to accept."""
    hidden: list[str] = []
    """Files of the repository that say how cases are graded."""


class Heading(Model):
    id: str
    tags: list[str]
    held_out: bool


class Outline(Model):
    """All that a report needs of the suite, without what its cases ask or expect."""

    name: str
    path: str
    cases: list[Heading]
    arms: list[str]
    sequential: bool
    suite: Ref
    memory: Ref
    history: Ref
    shown_arm: str
    """The one whose results are the evaluation's `cases`."""

    @property
    def ids(self) -> list[str]:
        return [case.id for case in self.cases]


def version_of(memory: Ref) -> str:
    return memory[:12]


def check_size(trials: int, sequential: bool = False) -> None:
    most, what = (_MOST_IN_SEQUENCE, "sequential evaluation") if sequential else (MOST_TRIALS, "evaluation")
    if trials > most:
        raise LoopwrightError(
            f"That is {trials:,} trials, and one {what} takes at most {most:,}. "
            "Use fewer repeats or arms, or choose cases with --tag."
        )


def report(
    outline: Outline, trials: list[TrialResult], edits: list[Tried], rules: list[Rule], shift: Shift | None
) -> tuple[list[CaseResult], Evaluation]:
    cases = case_results(outline.ids, trials, outline.shown_arm)
    for case, heading in zip(cases, outline.cases, strict=True):
        case.tags, case.held_out = heading.tags, heading.held_out
    return cases, Evaluation(
        suite=outline.name,
        memory_version=version_of(outline.memory),
        sequential=outline.sequential,
        arms=[summarise_arm(outline.ids, trials, arm) for arm in outline.arms],
        gains=comparisons(trials, outline.arms),
        edits=edits,
        rules=rules,
        shift=shift,
        trials=trials,
    )


def headline(cases: list[CaseResult], found: Evaluation) -> str:
    """The whole result in a few sentences, for the run's reason and the digest."""
    said = []
    if found.arms:
        passed, errors = (sum(case.outcome == each for case in cases) for each in ("passed", "error"))
        unpaid = sum(case.out_of_budget for case in cases)
        apart = [(errors - unpaid, "had an error"), (unpaid, "ran out of budget")]
        rest = "".join(f", {count:,} {what}" for count, what in apart if count)
        said.append(f"{passed} of {plural(len(cases), 'case')} passed{rest}.")
    said += [comparison.sentence for comparison in found.gains]
    if moved := found.shift:
        counts = f"{len(moved.newly_passing)} newly pass and {len(moved.newly_failing)} newly fail"
        said.append(f"Since {moved.before}, {counts}.")
    if decisions := [edit.decision for edit in found.edits]:
        counts = ", ".join(f"{decisions.count(each)} {each}" for each in dict.fromkeys(decisions))
        said.append(f"{plural(len(decisions), 'edit')} tried: {counts}.")
    if found.rules:
        earning = sum(rule.gain.finding == "gain" for rule in found.rules)
        said.append(f"Of {plural(len(found.rules), 'rule')}, {earning} showed a gain.")
    return " ".join(said)
