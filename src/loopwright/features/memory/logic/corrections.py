"""Find the owner's corrections in a run, and make the edits that follow from them with no model."""

import datetime
import re
from collections.abc import Collection, Sequence

from loopwright.domain.common.text import clip, first_paragraph, one_line
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import RunStatus
from loopwright.domain.verify.criteria import REVIEW_COMMENT
from loopwright.domain.verify.endings import REJECTED
from loopwright.features.memory.schema.corrections import Correction, CorrectionKind
from loopwright.features.memory.schema.entries import Memory, MemoryChange, MemoryEdit, MemoryEntry

_LONGEST, _LONGEST_QUOTE = 8000, 1000
_LEADS: dict[CorrectionKind, str] = {
    "feedback": "The owner sent {} back:",
    "steering": "During {} the owner said:",
    "review": "A review of {} said:",
    "rejection": "The owner rejected the result of {}:",
    "edits": "Before merging the result of {} the owner changed it:",
    "discard": "The result of {} was discarded:",
}
_DISCARDED = " was discarded"
_HUNKS = re.compile(r"^The diff down to the last line of \[\d+\]:\n<diff>.*", re.M | re.S)
_FILE = re.compile(r"diff --git .*? \"?b/(.*?)\"?$")


def correction(spec: Spec, run_id: str, kind: CorrectionKind, words: str, number: int = 0) -> Correction:
    root = run_id.partition("/")[0]
    task = f'"{first_paragraph(spec.goal, 80)}"' if spec.goal_is_trusted else f"a task in {root}"
    return Correction(kind=kind, number=number, run=run_id, task=task, words=clip(words.strip(), _LONGEST))


def said_during(spec: Spec, run: RunStatus, steering: Sequence[str]) -> list[Correction]:
    """List what people said to one run. A revision inherits steering, which was noted with the first run."""
    said: list[tuple[CorrectionKind, str]] = []
    if not spec.is_round:
        said.append(("feedback", "" if spec.request.delegated else spec.feedback))
    elif spec.answers_a_review:  # The harness writes the feedback of any other round.
        said += [("review", comment) for comment in _comments(spec.feedback)]
    said += [("steering", text) for text in steering[len(spec.legacy.steering) :]]
    if run.status == "rejected" and run.reason.startswith(REJECTED):
        said.append(("rejection", run.reason.removeprefix(REJECTED)))
    return [correction(spec, run.id, kind, words, n) for n, (kind, words) in enumerate(said) if words.strip()]


def _comments(review: str) -> list[str]:
    """Leave out the code and the quotations, which may be an outsider's."""
    own = re.sub(r"(?m)^(\[\d+\] )?[ \t]*>.*", r"\1", _HUNKS.sub("", review))
    return re.split(rf"(?m)^{REVIEW_COMMENT.pattern}", own)


def changed_lines(patch: str, only_added: bool) -> str:
    """Cut a patch down to its files' names and changed lines. Only the added ones are the owner's words."""
    kept, is_in_hunk = [], False
    for line in patch.splitlines():
        if named := _FILE.match(line):
            kept.append(f"In {named[1]}:")
            is_in_hunk = False
        elif line.startswith("@@"):
            is_in_hunk = True
        elif is_in_hunk and line[1:].strip() and line.startswith("+" if only_added else ("+", "-")):
            kept.append(line[:300])
    return "\n".join(kept)


def quoted(corrected: Correction, today: datetime.date) -> MemoryEdit:
    """Keep a correction word for word, so that the next maker has it whether or not a model has run."""
    words = _edits_in_brief(corrected.words) if corrected.kind == "edits" else corrected.words
    text = f"{_LEADS[corrected.kind].format(corrected.task)} {one_line(words, _LONGEST_QUOTE)}"
    entry = MemoryEntry(section="lessons", text=text, source=corrected.source, date=today, run=corrected.run)
    return MemoryEdit(op="add", entry=entry)


def _edits_in_brief(lines: str) -> str:
    """If not all fit, what the owner wrote matters more than what they took out."""
    fits = len(lines) < _LONGEST_QUOTE
    kept = (line for line in lines.splitlines() if fits or not line.startswith("-"))
    return " ".join(f"{line[0]}`{line[1:].strip()}`" if line[0] in "+-" else line for line in kept if line)


def lesson_in(change: MemoryChange) -> str:
    """Return the id of the entry that now holds a quoted correction, or "" if memory refused it."""
    is_there = change.state in ("applied", "skipped") and change.after and change.after.raw
    return change.after.id if change.after and is_there else ""


def suspensions(
    memory: Memory, runs: Collection[str], since: datetime.date, why: str, facts_too: bool
) -> list[MemoryEdit]:
    """Suspend what these runs taught or, with no `why`, restore it.

    An entry from before `since` is that of another run, which had the same id.
    """
    spared = ("session", "failures") if facts_too or not why else ("session", "failures", "facts")
    taught = (
        entry
        for entry in memory.all_entries
        if entry.ours and entry.run in runs and (entry.date or since) >= since
        if entry.section not in spared and not entry.source
    )
    return [
        MemoryEdit(
            op="amend",
            file=entry.file,
            target=entry.id,
            entry=entry.model_copy(update={"raw": "", "suspended": why}),
            reason=why or "Its run's result is no longer discarded.",
        )
        for entry in taught
        if (entry.suspended != why if why else entry.suspended.endswith(_DISCARDED))
    ]
