"""Reads reports from the store. The amount loaded is bounded, however large the run."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import func, select

from loopwright.adapters.store.database import Tx
from loopwright.adapters.store.fates import Fates
from loopwright.adapters.store.schema import accounts, conversations, events, memory_changes, messages, runs
from loopwright.domain.commits.records import Iteration
from loopwright.domain.common.text import clip
from loopwright.domain.llm.images import Picture
from loopwright.domain.llm.models import to_dollars
from loopwright.domain.runs.status import LIVE, SUCCESS, Event
from loopwright.features.memory.schema.entries import MemoryChange
from loopwright.features.reports.logic import agents
from loopwright.features.reports.logic.agents import Lane, Passage, Timeline
from loopwright.features.reports.logic.runs import (
    IMAGE_BYTES,
    MOST_INCIDENTS,
    IterationDiff,
    Report,
    Screenshot,
)
from loopwright.features.reports.logic.trends import PastResult, PastRun, Trend, trend_of

_INCIDENTS = ("refusal", "routing", "warning", "control", "waiting")
_LONGEST_OUTPUT = 20_000
_MOST_SCREENSHOTS = 24
_MOST_ITERATIONS = 10


def read_report(tx: Tx, key: str) -> Report:
    """Read everything but the diff, which is in the mirror."""
    report = Report(**dict(tx.records.receipt(key)), made_at=datetime.now(UTC))
    report.outputs = {name: clip(output, _LONGEST_OUTPUT) for name, output in report.outputs.items()}
    if len(iterations := tx.results.all(key, Iteration)) > 1:
        report.drafts = [IterationDiff(**dict(each)) for each in iterations[-_MOST_ITERATIONS:]]
    report.timeline = _timeline(tx, key, report)
    report.learned = _learned(tx, tx.records.spec(key).place.origin, report)
    report.entries_given, report.entries_used = len(tx.memory.given(key)), len(tx.memory.used(key))
    _add_incidents(tx, key, report)
    _add_screenshots(tx, report)
    return report


def read_trend(tx: Tx, since: float, now: float, repo: str | None) -> Trend:
    wanted = [runs.c.key == runs.c.root, *([runs.c.repo == repo] if repo else [])]
    query = select(runs.c.started, runs.c.status, runs.c.record, func.coalesce(accounts.c.spent, 0))
    query = query.outerjoin(accounts, accounts.c.name == runs.c.key).where(runs.c.started >= since, *wanted)
    past = []
    for started, status, text, spent in tx.db.execute(query):
        if (record := json.loads(text))["base"]:  # A start that was refused has none.
            past.append(PastRun(started, record["kind"], status, record["iterations"], to_dollars(spent)))
    facts = select(memory_changes.c.repo, memory_changes.c.change).where(
        memory_changes.c.repo.in_(select(runs.c.repo).where(*wanted)),  # Trials have their own memory.
        memory_changes.c.state.in_(("applied", "reverted")),  # A revert is logged as a change too.
        memory_changes.c.touches_facts,
    )
    rows = tx.db.execute(facts.order_by(memory_changes.c.position))
    changes = ((name, MemoryChange.model_validate_json(text)) for name, text in rows)
    return trend_of(past, changes, since, now, repo, _past_results(tx, since, repo))


def _past_results(tx: Tx, since: float, repo: str | None) -> list[PastResult]:
    """A chain counts once. A landing does not count, since the results that went into it do."""
    fates = Fates(tx, whole=True)
    landings = {landing.key for work in fates.every() for landing in fates.landings(work)}
    found = (work for work in fates.newest() if work.key not in landings and work.run.kind != "verify")
    return [
        PastResult(work.started, fates.of(work).fate)
        for work in found
        if work.started >= since and repo in (None, work.repo)
    ]


def _timeline(tx: Tx, key: str, report: Report) -> Timeline:
    end = (report.ended_at or report.made_at).timestamp()
    steps = select(events.c.at, events.c.text).filter_by(run=key, kind="step").order_by(events.c.position)
    columns = select(runs.c.key, runs.c.id, runs.c.goal, runs.c.status, runs.c.started, runs.c.updated)
    children = tx.db.execute(columns.where(runs.c.root == key, runs.c.key != key).order_by("started")).all()
    shown = [children[n] for n in agents.worth_showing([child.status for child in children])]
    names = {key: ""} | {row.key: _name(row.id, report.id, key) for row in shown}
    talks, total = _conversations(tx, key, names, {row.key for row in shown if row.status not in SUCCESS})

    groups = [[lane] for run, lane in talks if run == key]
    for row in shown:
        span = row.started, end if row.status in LIVE else row.updated
        lane = Lane(name=names[row.key], kind="run", spans=[span], about=row.goal, status=row.status)
        groups.append([lane, *(each for run, each in talks if run == row.key)])
    groups.sort(key=lambda group: group[0].spans[0])
    lanes = agents.step_lanes([(at, text) for at, text in tx.db.execute(steps)], end)
    lanes += [lane for group in groups for lane in group]
    runs_left_out = len(children) - len(shown)
    return Timeline(lanes=lanes, runs_left_out=runs_left_out, conversations_left_out=total - len(talks))


def _name(child: str, parent: str, key: str) -> str:
    return child.removeprefix(f"{parent}/").replace(f"@{key[:6]}", "")


def _conversations(
    tx: Tx, key: str, names: dict[str, str], failed: set[str]
) -> tuple[list[tuple[str, Lane]], int]:
    """Return the conversations to show, each with its run's key, and the total number."""
    began = select(func.min(messages.c.position)).where(messages.c.conversation == conversations.c.key)
    query = select(conversations.c.key, conversations.c.run, conversations.c.role)
    query = query.add_columns(began.scalar_subquery().label("began"))
    query = query.where((conversations.c.root == key) | (conversations.c.run == key))
    found = [row for row in tx.db.execute(query) if row.began]
    # Prefer the run's own conversations. The maker's and the last verifiers' tell the most.
    ranked = sorted(
        (row for row in found if row.run in names),
        key=lambda row: (row.run != key, row.run not in failed, row.role != "maker", -row.began),
    )
    chosen = sorted(ranked[: agents.MOST_CONVERSATIONS], key=lambda row: row.began)
    return [(row.run, _conversation(tx, row, names[row.run], len(chosen))) for row in chosen], len(found)


def _conversation(tx: Tx, row: Any, owner: str, among: int) -> Lane:
    replies = messages.c.role == "assistant"
    stops = replies & ~messages.c.calls_tools
    query = select(messages.c.position, messages.c.at, replies, stops).filter_by(conversation=row.key)
    rows = tx.db.execute(query.order_by(messages.c.position)).all()
    return Lane(
        name=row.key.partition("/")[2],
        kind="conversation",
        spans=agents.busy((at, stopped) for _, at, _, stopped in rows),
        about=row.role,
        owner=owner,
        turns=sum(replied for _, _, replied, _ in rows),
        transcript=_transcript(tx, [each.position for each in rows], among),
    )


def _transcript(tx: Tx, positions: list[int], among: int) -> list[Passage]:
    first, rest = positions[: agents.FIRST_MESSAGES], positions[agents.FIRST_MESSAGES :]
    last = rest[-agents.LAST_MESSAGES :]
    head, tail = (list(map(tx.transcripts.entry, part)) for part in (first, last))
    return agents.passages(head, len(rest) - len(last), tail, among)


def _learned(tx: Tx, repo: str, report: Report) -> list[MemoryChange]:
    gated = [edit.change for edit in report.evaluation.edits] if report.evaluation else []
    named = memory_changes.c.run.startswith(report.id, autoescape=True)
    query = select(memory_changes.c.change).where(
        memory_changes.c.repo == repo,
        memory_changes.c.state != "writing",
        named | memory_changes.c.id.in_(gated),
    )
    found = map(MemoryChange.model_validate_json, tx.db.scalars(query.order_by(memory_changes.c.position)))
    began = report.started_at or report.made_at  # An earlier run may have had the same id.
    return [
        change
        for change in found
        if change.id in gated or (f"{change.run}/".startswith(f"{report.id}/") and change.at >= began)
        if all(entry.section != "session" for entry in change.entries)
    ]


def _add_incidents(tx: Tx, key: str, report: Report) -> None:
    family = select(runs.c.key).where((runs.c.root == key) | (runs.c.key == key))
    query = select(events).where(events.c.run.in_(family), events.c.kind.in_(_INCIDENTS))
    found: dict[str, Event] = {}
    for row in tx.db.execute(query.order_by(events.c.position)):
        # Children repeat their root's warnings, so only warnings are deduplicated.
        found.setdefault(row.text if row.kind == "warning" else str(row.position), Event(**row._asdict()))
    kept = sorted(found.values(), key=lambda event: _INCIDENTS.index(event.kind))[:MOST_INCIDENTS]
    report.incidents = sorted(kept, key=lambda event: event.position)
    report.incidents_left_out = len(found) - len(kept)


def _add_screenshots(tx: Tx, report: Report) -> None:
    room = IMAGE_BYTES
    for title, label, picture in _pictures(tx, report):
        data = tx.blobs.bytes(picture.ref) if len(report.screenshots) < _MOST_SCREENSHOTS else None
        if data is None or len(data) > room:
            report.screenshots_left_out += 1
            continue
        room -= len(data)
        shot = Screenshot(label=label, round=title, media_type=picture.media_type, data=data)
        report.screenshots.append(shot)


def _pictures(tx: Tx, report: Report) -> Iterator[tuple[str, str, Picture]]:
    """Yield each distinct screenshot once, newest first."""
    seen = set()
    for each in reversed(report.rounds):
        for shot in (shot for found in each.criteria if found.sight for shot in found.sight.shots):
            if (shot.name, shot.picture) not in seen:
                seen.add((shot.name, shot.picture))
                yield each.title, shot.label, tx.blobs.load(shot.picture, Picture)
