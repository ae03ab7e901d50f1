"""The edits that the harness makes with no model: a run's note, rechecks, expiry and archiving."""

import datetime

from loopwright.domain.common.text import one_line, plural
from loopwright.domain.runs.status import RunStatus
from loopwright.features.evals.logic.suites import named_suite
from loopwright.features.experiments.logic.exports import lessons_of
from loopwright.features.memory.logic.lint import STATE_SOFT_LIMIT, duplicates
from loopwright.features.memory.schema.distill import ProofRun
from loopwright.features.memory.schema.entries import KNOWLEDGE, STATE, Memory, MemoryEdit, MemoryEntry

_ROOM = 0.8  # of the limit, so that the next entry does not call for another dream
_RUNS_BETWEEN_DREAMS = 3

SCREENSHOTS = f"{KNOWLEDGE}/screenshots"
_POINTER = f"Compare a change of looks with the accepted screenshots in {SCREENSHOTS}/"
_MOST_NAMED = 12


def session_edits(run: RunStatus, memory: Memory, today: datetime.date, doubt: str = "") -> list[MemoryEdit]:
    """Last session, for any ending; and a search's lessons, or an open failure while the goal is unmet."""
    goal, reason = one_line(run.goal, 200), one_line(run.reason, 400)
    where = f"merge {run.branch}" if run.branch else "nothing"
    then = (
        where
        if run.succeeded
        else f"`loopwright {'continue' if run.criteria and not run.metric else 'status'} {run.id}`"
    )
    text = f"Run {run.id} ended as {run.status} after {plural(run.iterations, 'iteration')}."
    session = MemoryEntry(
        section="session", text=f"{text} Goal: {goal}. {reason} Next: {then}.", date=today, run=run.id
    )
    edits = [MemoryEdit(op="add", entry=session)]

    if run.metric:
        lessons = lessons_of(run.metric, run.experiments)
        entries = (
            MemoryEntry(section="lessons", text=t, cites=[run.id], date=today, run=run.id) for t in lessons
        )
        return edits + [MemoryEdit(op="add", entry=entry, needs_approval=doubt) for entry in entries]

    lead = f'The goal "{goal}" is not met'
    earlier = next(
        (e for e in memory.entries if e.ours and e.section == "failures" and e.text.startswith(lead)), None
    )
    if run.succeeded and earlier:
        edits.append(MemoryEdit(op="resolve", target=earlier.id, reason=f"Run {run.id} met the goal."))
    elif not run.succeeded and run.iterations and run.status not in ("cancelled", "rejected"):
        commands = sorted((c for c in run.criteria if c.command), key=lambda c: c.met is not False)
        repro = commands[0].command if commands else f"loopwright continue {run.id}"
        failure = MemoryEntry(
            section="failures", text=f"{lead} ({run.status}). {reason}", repro=repro, date=today, run=run.id
        )
        edits.append(
            MemoryEdit(
                op="amend" if earlier else "add", target=earlier.id if earlier else None, entry=failure
            )
        )
    return edits


def rechecked(
    entry: MemoryEntry, run: ProofRun, awaits_merge: bool, today: datetime.date
) -> MemoryEdit | None:
    """A person's fact that holds is left exactly as it is."""
    assert entry.proof
    fresh = entry.model_copy(update={"raw": "", "only_on": None})
    edit = MemoryEdit(op="amend", file=entry.file, target=entry.id, entry=fresh, output=run.output)
    if run.held:
        fresh.confirmed, edit.reason = today, "Its evidence still holds."
        return edit if entry.ours and (entry.only_on or (entry.confirmed or entry.date) != today) else None
    if awaits_merge:
        return None
    fresh.section, fresh.hypothesis, fresh.proof, fresh.repro = "failures", True, None, entry.proof.command
    fresh.confirmed, edit.reason = today, "Its evidence no longer holds."
    return edit


def expired(memory: Memory, last_used: dict[str, float], before: datetime.date) -> list[MemoryEdit]:
    """What stands in a Skill with a suite leaves only through the gate."""
    gated = {skill.file for skill in memory.skills if named_suite(skill.body)}
    return [
        _retire(entry, f"Nothing has confirmed it since {_freshness(entry, last_used)}.")
        for entry in _ours(memory)
        if _freshness(entry, last_used) < before and entry.file not in gated
    ]


def tidied(memory: Memory, last_used: dict[str, float]) -> list[MemoryEdit]:
    """Merge repeats, then archive the stalest of our entries until STATE.md has room."""
    repeats = [
        repeat if repeat.ours or not first.ours else first for first, repeat in duplicates(memory.all_entries)
    ]
    going = {entry.id: (entry, "It repeats another entry.") for entry in repeats}
    size = len(memory.state.encode())
    if size > STATE_SOFT_LIMIT:
        size -= sum(
            len(entry.raw.encode()) for entry, _ in going.values() if entry.ours and entry.file == STATE
        )
        for entry in sorted(_ours(memory), key=lambda entry: (_freshness(entry, last_used), entry.line))[
            :-10
        ]:
            if size > STATE_SOFT_LIMIT * _ROOM and entry.file == STATE and entry.id not in going:
                going[entry.id] = (entry, "STATE.md was full, and this had gone longest unused.")
                size -= len(entry.raw.encode())
    return [_retire(entry, reason) for entry, reason in going.values()]


def dream_is_due(memory: Memory, runs_since: int, every: int) -> bool:
    """A file that people have filled stays large, and must not cost a dream each run."""
    oversized = len(memory.state.encode()) > STATE_SOFT_LIMIT
    can_shrink = len(_ours(memory)) > 10
    return runs_since >= (1 if oversized and can_shrink else _RUNS_BETWEEN_DREAMS if oversized else every)


def _ours(memory: Memory) -> list[MemoryEntry]:
    return [entry for entry in memory.all_entries if entry.ours and entry.section != "session"]


def _freshness(entry: MemoryEntry, last_used: dict[str, float]) -> datetime.date:
    """Only its evidence confirms a fact. Anything else is confirmed by being of use."""
    used = last_used.get(entry.id) if entry.section != "facts" else None
    days = [
        entry.date,
        entry.confirmed,
        datetime.datetime.fromtimestamp(used, datetime.UTC).date() if used else None,
    ]
    return max((day for day in days if day), default=datetime.date.max)


def _retire(entry: MemoryEntry, reason: str) -> MemoryEdit:
    return MemoryEdit(op="retire", file=entry.file, target=entry.id, reason=reason)


def pointer(files: list[str], memory: Memory, run: str, today: datetime.date) -> MemoryEdit:
    """One entry of STATE.md, which each accepted run brings up to date."""
    names = ", ".join(files[:_MOST_NAMED])
    entry = MemoryEntry(
        section="rules", text=f"{_POINTER}. The latest: {names}.", cites=[run], date=today, run=run
    )
    earlier = next((each.id for each in memory.entries if each.ours and each.text.startswith(_POINTER)), None)
    return MemoryEdit(op="amend" if earlier else "add", target=earlier, entry=entry)
