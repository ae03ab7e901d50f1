"""A copy of memory that trials run on, and what is taken out of it so that it gives no answer away."""

import json
from collections.abc import Iterable

from loopwright.domain.common.base import Record
from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.evals.logic.suites import EvalCase, is_suite_heading, read_suite
from loopwright.features.evals.schema.workflow import mark_of
from loopwright.features.memory.logic.state_file import apply_edit, read_entries
from loopwright.features.memory.schema.entries import STATE, MemoryEdit, MemoryEntry, takes_entries

FROM_RUN = "run:"
"""This begins the tag of a case that was made from a run."""


class MemoryCopy(Record):
    """The text of each file, keyed as in `MemoryEntry.file`. Its hash is the version of memory."""

    files: dict[str, str] = {}

    @property
    def is_empty(self) -> bool:
        """Tell whether it holds nothing to learn from. Headings and Last session teach nothing."""
        entries = read_entries(self.files.get(STATE, ""))
        return self.files.keys() <= {STATE} and all(entry.section == "session" for entry in entries)

    def edited(self, edit: MemoryEdit) -> "MemoryCopy":
        text = apply_edit(self.files.get(edit.file, ""), edit).text
        return MemoryCopy(files=self.files | {edit.file: text})

    def without_suite(self, cases: list[EvalCase]) -> "MemoryCopy":
        """Drop every file and line that gives away the suite's answers."""
        answers = [(case.goal, each) for case in cases for each in (case.expected, *case.checks) if each]

        def gives_away(line: str) -> bool:
            return any(goal in line and answer in line.replace(goal, "") for goal, answer in answers)

        return MemoryCopy(
            files={
                file: "".join(line for line in text.splitlines(keepends=True) if not gives_away(line))
                for file, text in sorted(self.files.items())
                if not (file.lower().endswith((".jsonl", ".json")) and is_copy_of(cases, text))
            }
        )

    def for_case(self, case: EvalCase) -> "MemoryCopy":
        """Drop what was learned from this very case, so that only what carries over from others counts."""
        copy = self
        for file in filter(takes_entries, self.files):
            for entry in read_entries(self.files[file], file):
                if any(came_from(case, run) for run in (entry.run or "", *entry.cites)):
                    copy = copy.edited(MemoryEdit(op="retire", file=file, target=entry.id))
        return copy

    def rules(self, file: str) -> list[MemoryEntry]:
        entries = read_entries(self.files.get(file, ""), file)
        return [entry for entry in entries if not is_suite_heading(entry.heading)]


def came_from(case: EvalCase, run_id: str) -> bool:
    """Tell whether the run is a trial of the case, or the run that made it, or a child of that."""
    makers = (tag.removeprefix(FROM_RUN) for tag in case.tags if tag.startswith(FROM_RUN))
    return f"/case-{mark_of(case.id)}-" in run_id or any(f"{run_id}/".startswith(f"{id}/") for id in makers)


def is_copy_of(cases: list[EvalCase], text: str) -> bool:
    """Tell whether the text shares a case with the suite, as an older version of it would."""
    try:
        others = read_suite(text, "")
    except LoopwrightError:
        return '"expected"' in text and bool(shown_in(cases, [text]))
    return not {case.goal for case in cases}.isdisjoint(other.goal for other in others)


def shown_in(cases: list[EvalCase], texts: Iterable[str]) -> set[str]:
    whole = "\n".join(texts)

    def is_shown(goal: str) -> bool:
        escaped = (json.dumps(goal, ensure_ascii=each)[1:-1] for each in (True, False))
        return any(form in whole for form in (goal, *escaped))

    return {case.id for case in cases if is_shown(case.goal)}
