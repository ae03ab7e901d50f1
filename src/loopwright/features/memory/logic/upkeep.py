"""The edits that the harness makes with no model: a run's note, rechecks, expiry and archiving."""

import datetime
from collections.abc import Mapping

from loopwright.domain.common.text import first_paragraph, one_line, plural
from loopwright.domain.runs.status import RunStatus
from loopwright.features.experiments.logic.exports import lessons_of
from loopwright.features.memory.logic.credit import Credits, credit_for
from loopwright.features.memory.logic.lint import STATE_SOFT_LIMIT, duplicates
from loopwright.features.memory.schema.entries import KNOWLEDGE, STATE, Memory, MemoryEdit, MemoryEntry

_TIDIED_SHARE = 0.8  # Tidying stops well under the limit, so that the next entry needs no dream.
_RUNS_BETWEEN_DREAMS = 3
_NEWEST_KEPT = 10
_NOT_ADVICE = ("facts", "failures")  # A run that fails does not make these less true.

Held = Mapping[str, datetime.date]
"""The day on which each fact's evidence last held, by its id."""

SCREENSHOTS = f"{KNOWLEDGE}/screenshots"
_POINTER = f"Compare a change of looks with the accepted screenshots in {SCREENSHOTS}/"
_MOST_NAMED = 12


def last_session(run: RunStatus, today: datetime.date, with_goal: bool, with_reason: bool) -> MemoryEdit:
    goal = f" Goal: {first_paragraph(run.goal, 200).removesuffix('.')}." if with_goal else ""
    reason = one_line(run.reason, 400) if with_reason else "It read text from outside, so its words stay out."
    if run.succeeded:
        # The note outlives the branch, so it points to what stays true.
        then = f"`loopwright status {run.id}` says what became of {run.branch}" if run.branch else "nothing"
    else:
        then = f"`loopwright {'continue' if run.criteria and not run.metric else 'status'} {run.id}`"
    text = f"Run {run.id} ended as {run.status} after {plural(run.iterations, 'iteration')}."
    text += f"{goal} {reason} Next: {then}."
    return MemoryEdit(op="add", entry=MemoryEntry(section="session", text=text, date=today, run=run.id))


def outcome_edits(run: RunStatus, memory: Memory, today: datetime.date) -> list[MemoryEdit]:
    """Record a search's lessons, or keep an open failure while a goal is unmet."""
    goal, reason, edits = one_line(run.goal, 200), one_line(run.reason, 400), list[MemoryEdit]()
    if run.metric:
        for lesson in lessons_of(run.metric, run.experiments):
            entry = MemoryEntry(section="lessons", text=lesson, cites=[run.id], date=today, run=run.id)
            edits.append(MemoryEdit(op="add", entry=entry))
        return edits

    if run.failures and run.status == "blocked":  # A triage has listed each failure that it left.
        return edits

    if run.kind == "backlog":  # Its tasks are met one by one, so nothing would ever resolve the entry.
        return edits

    lead = f'The goal "{goal}" is not met'
    failures = (entry for entry in memory.entries if entry.ours and entry.section == "failures")
    earlier = next((entry.id for entry in failures if entry.text.startswith(lead)), None)
    if run.succeeded and earlier:
        edits.append(MemoryEdit(op="resolve", target=earlier, reason=f"Run {run.id} met the goal."))
    elif not run.succeeded and run.iterations and run.status not in ("cancelled", "rejected"):
        commands = sorted((c for c in run.criteria if c.command), key=lambda c: c.met is not False)
        repro = commands[0].command if commands else f"loopwright continue {run.id}"
        text = f"{lead} ({run.status}). {reason}"
        failure = MemoryEntry(section="failures", text=text, repro=repro, date=today, run=run.id)
        edits.append(MemoryEdit(op="amend" if earlier else "add", target=earlier, entry=failure))
    return edits


def expired(memory: Memory, credits: Credits, held: Held, before: datetime.date) -> list[MemoryEdit]:
    """Retire the entries that are stale, and the advice that keeps losing. The owner's words stay."""
    edits = []
    for entry in _ours(memory):
        credit, fresh = credit_for(credits, entry.id), _freshness(entry, credits, held)
        if entry.source:
            continue
        if entry.section not in _NOT_ADVICE and credit.keeps_losing(entry.date or datetime.date.min):
            lost = f"{plural(credit.lost, 'run')} that used it failed or were discarded"
            edits.append(_retire(entry, f"It keeps losing: {lost}, against {credit.merged} merged."))
        elif fresh < before:
            edits.append(_retire(entry, f"Nothing has confirmed it since {fresh}."))
    return edits


def tidied(memory: Memory, credits: Credits, held: Held) -> list[MemoryEdit]:
    """Merge repeats, then archive those of our entries that have done worst until STATE.md has room."""

    def worth(entry: MemoryEntry) -> tuple[bool, bool, float]:
        return not entry.ours, bool(entry.source), credit_for(credits, entry.id).score

    repeats = (min(repeat, first, key=worth) for first, repeat in duplicates(memory.all_entries))
    retired = {entry.id: (entry, "It repeats another entry.") for entry in repeats}
    size = len(memory.state.encode())
    if size > STATE_SOFT_LIMIT:
        size -= sum(len(e.raw.encode()) for e, _ in retired.values() if e.ours and e.file == STATE)
        spare = [entry for entry in _can_go(memory) if entry.id not in retired]
        spare.sort(key=lambda entry: _freshness(entry, credits, held))
        # The newest have had no chance to earn credit.
        for entry in sorted(spare[:-_NEWEST_KEPT], key=worth):
            if size > STATE_SOFT_LIMIT * _TIDIED_SHARE:
                retired[entry.id] = (entry, "STATE.md was full, and this had done least.")
                size -= len(entry.raw.encode())
    return [_retire(entry, reason) for entry, reason in retired.values()]


def dream_is_due(memory: Memory, runs_since: int, every: int) -> bool:
    """Dream sooner if STATE.md is oversized, but not after every run if only people can shrink it."""
    oversized = len(memory.state.encode()) > STATE_SOFT_LIMIT
    can_shrink = len(_can_go(memory)) > _NEWEST_KEPT
    return runs_since >= (1 if oversized and can_shrink else _RUNS_BETWEEN_DREAMS if oversized else every)


def _ours(memory: Memory) -> list[MemoryEntry]:
    return [entry for entry in memory.all_entries if entry.ours and entry.section != "session"]


def _can_go(memory: Memory) -> list[MemoryEntry]:
    return [entry for entry in _ours(memory) if entry.file == STATE and not entry.source]


def _freshness(entry: MemoryEntry, credits: Credits, held: Held) -> datetime.date:
    """Return the day of the last confirmation: by evidence for a fact, and else by work that went well."""
    renewed = held.get(entry.id) if entry.section == "facts" else credit_for(credits, entry.id).renewed
    return max((day for day in (entry.date, entry.confirmed, renewed) if day), default=datetime.date.max)


def _retire(entry: MemoryEntry, reason: str) -> MemoryEdit:
    return MemoryEdit(op="retire", file=entry.file, target=entry.id, reason=reason)


def pointer(files: list[str], memory: Memory, run: str, today: datetime.date) -> MemoryEdit:
    """Add or update the one rule of STATE.md that points to the accepted screenshots."""
    text = f"{_POINTER}. The latest: {', '.join(files[:_MOST_NAMED])}."
    entry = MemoryEntry(section="rules", text=text, cites=[run], date=today, run=run)
    earlier = next((each.id for each in memory.entries if each.ours and each.text.startswith(_POINTER)), None)
    return MemoryEdit(op="amend" if earlier else "add", target=earlier, entry=entry)
