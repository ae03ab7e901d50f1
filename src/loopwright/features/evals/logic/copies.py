"""A copy of memory that trials run on, and what is taken out of it so that it gives no answer away."""

import json
from collections.abc import Iterable

from loopwright.domain.common.base import Record
from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.evals.logic.suites import EvalCase, is_suite_heading, read_suite
from loopwright.features.evals.schema.workflow import mark_of
from loopwright.features.memory.logic.state_file import apply_edit, read_entries
from loopwright.features.memory.schema.entries import MemoryEdit, MemoryEntry, takes_entries

FROM_RUN = "run:"
"""Begins the tag of a case that was made from a run."""


class MemoryCopy(Record):
    """Its hash is the version of memory."""

    files: dict[str, str] = {}
    """Texts, by `Entry.file`."""

    def edited(self, edit: MemoryEdit) -> "MemoryCopy":
        text = apply_edit(self.files.get(edit.file, ""), edit).text
        return MemoryCopy(files=self.files | {edit.file: text})

    def without_suite(self, cases: list[EvalCase]) -> "MemoryCopy":
        """Without copies of the suite, whole or by the line."""
        answered = [
            (case.goal, secret) for case in cases for secret in (case.expected, *case.checks) if secret
        ]

        def gives_away(line: str) -> bool:
            return any(goal in line and secret in line.replace(goal, "") for goal, secret in answered)

        return MemoryCopy(
            files={
                file: "".join(line for line in text.splitlines(keepends=True) if not gives_away(line))
                for file, text in sorted(self.files.items())
                if not (file.lower().endswith((".jsonl", ".json")) and is_copy_of(cases, text))
            }
        )

    def for_case(self, case: EvalCase) -> "MemoryCopy":
        """Without what was learned from this very case: only what carries over from others counts."""
        copy = self
        for file in filter(takes_entries, self.files):
            for entry in read_entries(self.files[file], file):
                if entry.run and came_from(case, entry.run):
                    copy = copy.edited(MemoryEdit(op="retire", file=file, target=entry.id))
        return copy

    def rules(self, file: str) -> list[MemoryEntry]:
        entries = read_entries(self.files.get(file, ""), file)
        return [entry for entry in entries if not is_suite_heading(entry.heading)]


def came_from(case: EvalCase, run_id: str) -> bool:
    return f"/case-{mark_of(case.id)}-" in run_id or f"{FROM_RUN}{run_id}" in case.tags


def is_copy_of(cases: list[EvalCase], text: str) -> bool:
    """An older version, or another file that shares a case, gives answers away too."""
    try:
        others = read_suite(text, "")
    except LoopwrightError:
        return '"expected"' in text and bool(shown_in(cases, [text]))
    return not {case.goal for case in cases}.isdisjoint(other.goal for other in others)


def shown_in(cases: list[EvalCase], texts: Iterable[str]) -> set[str]:
    """The ids of the cases whose goal one of the texts holds."""
    whole = "\n".join(texts)
    return {
        case.id
        for case in cases
        if any(
            form in whole
            for form in (case.goal, *(json.dumps(case.goal, ensure_ascii=a)[1:-1] for a in (True, False)))
        )
    }
