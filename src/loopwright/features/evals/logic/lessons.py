"""What a distiller is told about a trial, and what memory records about a suite's regressions."""

import datetime
from typing import Literal

from loopwright.domain.common.base import Record
from loopwright.domain.llm.transcripts import TranscriptEntry, transcript
from loopwright.domain.runs.status import Ending
from loopwright.features.evals.schema.results import CaseChanges, Grade, TrialResult
from loopwright.features.memory.schema import entries as schema
from loopwright.features.memory.schema.entries import Memory, MemoryEdit, MemoryEntry

_LONGEST_HISTORY = 48_000
_LONGEST_RUN = _LONGEST_HISTORY // 6


def feedback(result: TrialResult, was: Grade | None) -> Ending:
    """Say only right or wrong, because a grader's words could carry the answer into memory."""
    if result.outcome == "passed":
        since = " It failed in the evaluation before: keep what made the difference." if was else ""
        return Ending(status="verified", reason=f"It was graded as right.{since}")
    since = " It passed in the evaluation before: find out why it fails now, and record it." if was else ""
    return Ending(status="unverified", reason=f"It was graded as wrong.{since}")


def lesson_of(changes: list[schema.MemoryChange]) -> Literal["none", "unchecked", "checked"]:
    """A lesson is checked if a fact's evidence was run and held."""
    kept = [change.after for change in changes if change.state == "applied" and change.after]
    return "checked" if any(entry.proof for entry in kept) else "unchecked" if kept else "none"


def regression_edits(
    suite: str, moved: CaseChanges, memory: Memory, today: datetime.date
) -> list[MemoryEdit]:
    """Keep an open failure for each case that newly fails, until it passes again."""

    def lead(case: str) -> str:
        return f"The case {case} of the suite {suite} fails"

    edits = [
        MemoryEdit(op="resolve", target=entry.id, reason=f"It passes again in {moved.after}.")
        for case in moved.newly_passing
        for entry in memory.entries
        if entry.ours and entry.section == "failures" and entry.text.startswith(lead(case))
    ]
    for case in moved.newly_failing:
        text = f"{lead(case)} in {moved.after}, and passed in {moved.before}."
        repro = f"loopwright eval compare {moved.before} {moved.after}"
        failure = MemoryEntry(section="failures", text=text, repro=repro, date=today, run=moved.after)
        edits.append(MemoryEdit(op="add", entry=failure))
    return edits


class TranscriptHistory(Record):
    """The newest transcripts that fit in a prompt."""

    runs: list[str] = []

    def after(self, entries: list[TranscriptEntry], result: str) -> "TranscriptHistory":
        return self.plus([f"{transcript(entries, _LONGEST_RUN)}\nResult: {result}"])

    def plus(self, newer: list[str]) -> "TranscriptHistory":
        runs = [*self.runs, *newer]
        while sum(map(len, runs)) > _LONGEST_HISTORY:
            del runs[0]
        return TranscriptHistory(runs=runs)

    @property
    def text(self) -> str:
        return "\n\n".join(self.runs)
