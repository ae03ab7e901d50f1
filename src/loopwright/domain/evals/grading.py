"""From how a trial's runs ended to its outcome. A fault of the harness or the API is never a failure."""

from loopwright.domain.evals.answers import matches
from loopwright.domain.evals.results import Grade
from loopwright.domain.evals.suites import Case
from loopwright.domain.status import Ending
from loopwright.domain.text import one_line
from loopwright.domain.verdicts import Verification

_HAD_ITS_CHANCE = ("completed", "stalled", "blocked")


def grade_answer(case: Case, made: Ending, answer: str | None) -> tuple[Grade, str] | None:
    """None if the case's checks or rubric have to decide."""
    if made.status not in _HAD_ITS_CHANCE:
        return "error", made.reason
    if case.expected is not None and not matches(case.expected, answer or ""):
        return "failed", f"It answered: {one_line(answer, 300)}" if answer else f"No answer. {made.reason}"
    return None if case.checks or case.rubric else ("passed", "The answer is right.")


def grade_work(judged: Ending, evidence: Verification | None) -> tuple[Grade, str]:
    if judged.succeeded:
        return "passed", judged.reason
    if evidence and (evidence.outcome != "unverified" or evidence.guard.concerns):
        return "failed", judged.reason
    return "error", judged.reason
