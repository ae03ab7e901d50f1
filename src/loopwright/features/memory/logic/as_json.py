"""The `--json` forms of entries, changes and Skills. Their other fields are not public."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from loopwright.features.evals.logic.suites import named_suite
from loopwright.features.memory.schema.entries import MemoryChange, MemoryEntry, Skill

_OUTCOMES = ("evaluated", "not_evaluated", "pending", "candidate", "dropped")


def entry_json(entry: MemoryEntry) -> dict[str, Any]:
    return {
        "id": entry.id or None,
        "file": entry.file,
        "line": entry.line or None,
        "section": entry.section,
        "text": entry.text,
        "author": "person" if entry.by_a_person else "loopwright",
        "evidence": entry.proof and entry.proof.command,
        "shows": (entry.proof and entry.proof.shows) or None,
        **entry.model_dump(include={"note", "source", "suspended"}),
        **entry.model_dump(
            mode="json",
            include={"verified", "hypothesis", "repro", "cites", "only_on", "date", "confirmed", "run"},
        ),
    }


def change_json(change: MemoryChange) -> dict[str, Any]:
    return {
        **change.model_dump(mode="json", include={"id", "at", "op", "file", "state", "summary"}),
        "run": change.run or None,
        "written_to": change.written_to,
        "before": change.before and entry_json(change.before),
        "after": change.after and entry_json(change.after),
        **change.model_dump(mode="json", include={"reason", "output", "note", "evaluation", "gain"}),
    }


def skill_json(skill: Skill, changes: Iterable[MemoryChange]) -> dict[str, Any]:
    outcomes = Counter(map(_outcome, edits_of(skill, changes)))
    return {
        **skill.model_dump(include={"name", "description", "file", "path", "files"}),
        "suite": named_suite(skill.body),
        "edits": {outcome: outcomes[outcome] for outcome in _OUTCOMES},
    }


def edits_of(skill: Skill, changes: Iterable[MemoryChange]) -> list[MemoryChange]:
    """Return the models' edits to a Skill that are applied, waiting or dropped by the gate."""
    return [change for change in changes if change.file == skill.file and _outcome(change) in _OUTCOMES]


def _outcome(change: MemoryChange) -> str:
    if change.state == "applied" and change.evaluation:
        return "evaluated" if change.gain else "not_evaluated"
    return change.state
