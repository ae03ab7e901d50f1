"""What is said to a distiller about a trial, and what memory is told of a suite's regressions."""

import datetime
from typing import Literal

from loopwright.domain.evals.results import Grade, Shift, TrialResult
from loopwright.domain.memory.entries import Edit, Entry, Memory
from loopwright.domain.memory.history import Change
from loopwright.domain.status import Ending


def feedback(result: TrialResult, was: Grade | None) -> Ending:
    """Right or wrong, and no more: a grader's words could carry the answer into memory."""
    if result.outcome == "passed":
        since = " It failed in the evaluation before: keep what made the difference." if was else ""
        return Ending(status="verified", reason=f"It was graded as right.{since}")
    since = " It passed in the evaluation before: find out why it fails now, and record it." if was else ""
    return Ending(status="unverified", reason=f"It was graded as wrong.{since}")


def lesson_of(changes: list[Change]) -> Literal["none", "unchecked", "checked"]:
    """Checked if the harness ran the evidence of a fact, and it held."""
    kept = [change.after for change in changes if change.state == "applied" and change.after]
    return "checked" if any(entry.proof for entry in kept) else "unchecked" if kept else "none"


def regression_edits(suite: str, moved: Shift, memory: Memory, today: datetime.date) -> list[Edit]:
    """An open failure for each case that newly fails, until it passes again."""

    def lead(case: str) -> str:
        return f"The case {case} of the suite {suite} fails"

    edits = [
        Edit(op="resolve", target=entry.id, reason=f"It passes again in {moved.after}.")
        for case in moved.newly_passing
        for entry in memory.entries
        if entry.ours and entry.section == "failures" and entry.text.startswith(lead(case))
    ]
    for case in moved.newly_failing:
        text = f"{lead(case)} in {moved.after}, and passed in {moved.before}."
        repro = f"loopwright eval compare {moved.before} {moved.after}"
        failure = Entry(section="failures", text=text, repro=repro, date=today, run=moved.after)
        edits.append(Edit(op="add", entry=failure))
    return edits
