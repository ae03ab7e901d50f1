"""Reads reports from the store. The amount loaded is bounded, however large the run."""

import json
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import ColumnElement, func, select

from loopwright.adapters.store.database import Tx
from loopwright.adapters.store.fates import Fates, chain_of
from loopwright.adapters.store.schema import accounts, events, memory_changes, runs
from loopwright.domain.commits.records import Iteration
from loopwright.domain.common.base import Ref
from loopwright.domain.common.text import clip, one_line
from loopwright.domain.llm.images import Picture
from loopwright.domain.llm.models import to_dollars
from loopwright.domain.runs.attempts import ATTEMPTS
from loopwright.domain.runs.requests import VerifyRequest
from loopwright.domain.runs.standings import as_task
from loopwright.domain.runs.status import Event
from loopwright.domain.runs.waits import Waited, WaitLog
from loopwright.features.backlog.schema.tasks import TASKS, TaskStatus
from loopwright.features.memory.schema.entries import MemoryChange
from loopwright.features.reports.io.timelines import add_timeline
from loopwright.features.reports.logic.agents import worth_showing
from loopwright.features.reports.logic.runs import (
    IMAGE_BYTES,
    MOST_INCIDENTS,
    MOST_TASKS,
    IterationDiff,
    Report,
)
from loopwright.features.reports.logic.screenshots import screenshots_of
from loopwright.features.reports.logic.trends import PastResult, PastRun, Trend, trend_of
from loopwright.features.reports.logic.waiting import held

_INCIDENTS = ("refusal", "routing", "warning", "control", "waiting")
_LONGEST_OUTPUT = 20_000
_MOST_SCREENSHOTS = 36
_MOST_ITERATIONS = 10


def read_report(tx: Tx, key: str) -> Report:
    """Read everything but the diff, which is in the mirror."""
    report = Report(**dict(tx.records.receipt(key)), made_at=datetime.now(UTC))
    report.outputs = {name: clip(output, _LONGEST_OUTPUT) for name, output in report.outputs.items()}
    if len(iterations := tx.results.all(key, Iteration)) > 1:
        report.drafts = [IterationDiff(**dict(each)) for each in iterations[-_MOST_ITERATIONS:]]
    spec, root = tx.records.spec(key), tx.records.root(key)
    parts, log = _parts(tx, key, root, report.id), (tx.results.get(root, WaitLog) or WaitLog()).waits
    waits = log if key == root else held(log, report.id)
    add_timeline(tx, key, report, parts, waits)
    if report.kind in ("script", "fanout"):
        goals = [row for row in parts if row.phase != ATTEMPTS and json.loads(row.record)["kind"] == "goal"]
        _add_goals(tx, report, goals)
    elif isinstance(spec.request, VerifyRequest):
        _add_goals(tx, report, _landed(tx, spec.request.lands, report.started_at or report.made_at))
    report.learned = _learned(tx, spec.place.origin, report)
    report.entries_given, report.entries_used = len(tx.memory.given(key)), len(tx.memory.used(key))
    family = {key, *(row.key for row in parts)}
    _add_incidents(tx, family, root, report, others=[each for each in log if each not in waits])
    _add_screenshots(tx, report, spec.standards.references)
    return report if key == root else as_task(report, tx.records.bare(root))


def read_trend(tx: Tx, since: float, now: float, repo: str | None) -> Trend:
    is_root, here = runs.c.key == runs.c.root, [runs.c.repo == repo] if repo else []
    wanted = [is_root, *here]
    past, tasks = (_past_runs(tx, since, each, *here) for each in (is_root, runs.c.phase == TASKS))
    facts = select(memory_changes.c.repo, memory_changes.c.change).where(
        memory_changes.c.repo.in_(select(runs.c.repo).where(*wanted)),  # Trials have their own memory.
        memory_changes.c.state.in_(("applied", "reverted")),  # A revert is logged as a change too.
        memory_changes.c.touches_facts,
    )
    rows = tx.db.execute(facts.order_by(memory_changes.c.position))
    changes = ((name, MemoryChange.model_validate_json(text)) for name, text in rows)
    return trend_of(past, changes, since, now, repo, _past_results(tx, since, repo), tasks)


def _past_runs(tx: Tx, since: float, *wanted: ColumnElement[bool]) -> list[PastRun]:
    query = select(runs.c.started, runs.c.status, runs.c.record, func.coalesce(accounts.c.spent, 0))
    query = query.outerjoin(accounts, accounts.c.name == runs.c.key).where(runs.c.started >= since, *wanted)
    return [
        PastRun(started, record["kind"], status, record["iterations"], to_dollars(spent))
        for started, status, text, spent in tx.db.execute(query)
        if (record := json.loads(text))["base"]  # A start that was refused has none.
    ]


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


def _parts(tx: Tx, key: str, root: str, run_id: str) -> list[Any]:
    """Return the rows of the runs within this one, at any depth, oldest first."""
    query = select(*runs.c["key", "id", "goal", "phase", "status", "started", "updated", "record"])
    query = query.where(runs.c.root == root, runs.c.key != key).order_by(runs.c.started)
    return [row for row in tx.db.execute(query) if key == root or row.id.startswith(f"{run_id}/")]


def _landed(tx: Tx, ids: list[str], began: datetime) -> list[Any]:
    """Return the rows of a landing's results, in its order. A later run may have one of their ids."""
    query = select(*runs.c["key", "id", "status"]).where(
        runs.c.id.in_(ids), runs.c.started <= began.timestamp()
    )
    newest = {row.id: row for row in tx.db.execute(query.order_by(runs.c.started))}
    return [newest[each] for each in ids if each in newest]


def _add_goals(tx: Tx, report: Report, goals: list[Any]) -> None:
    """Tell of each goal of a script, a fan-out or a landing as a backlog tells of a task."""
    shown, fates = [goals[n] for n in worth_showing([row.status for row in goals], MOST_TASKS)], Fates(tx)
    report.goals_left_out = len(goals) - len(shown)
    for row in shown:
        run, work = chain_of(tx, row.key)[-1], fates.work(row.key)
        goal = TaskStatus(
            title=one_line(tx.records.spec(row.key).goal.strip().partition("\n")[0], 200),
            id=run.id,
            status=run.status,
            branch=run.branch,
            reason=one_line(run.reason, 700),
            cost_usd=to_dollars(tx.ledger.account(row.key).spent),
            pull_request=run.pull_request,
            fate=fates.of(work).fate if work and run.ended else None,
        )
        report.goals.append(goal)


def _add_incidents(tx: Tx, family: set[str], root: str, report: Report, others: list[Waited]) -> None:
    """The root hears every control and every wait, so a part takes those from there, less the `others`."""
    tree = select(runs.c.key).where(runs.c.root == root)
    query = select(events).where(events.c.run.in_(tree), events.c.kind.in_(_INCIDENTS))
    start, end = (report.started_at or report.made_at).timestamp(), report.until.timestamp()

    def reaches_it(row: Any) -> bool:
        if row.kind == "waiting":
            return start <= row.at <= end and all(abs(row.at - each.start) > 1e-4 for each in others)
        is_anothers = any(f" request {each.request}." in row.text for each in others)
        return row.kind == "control" and start <= row.at <= end and not is_anothers

    found: dict[str, Event] = {}
    for row in tx.db.execute(query.order_by(events.c.position)):
        if row.run in family or (row.run == root and reaches_it(row)):
            # Children repeat their root's warnings, so only warnings are deduplicated.
            found.setdefault(row.text if row.kind == "warning" else str(row.position), Event(**row._asdict()))
    kept = sorted(found.values(), key=lambda event: _INCIDENTS.index(event.kind))[:MOST_INCIDENTS]
    report.incidents = sorted(kept, key=lambda event: event.position)
    report.incidents_left_out = len(found) - len(kept)


def _add_screenshots(tx: Tx, report: Report, references: dict[str, Ref]) -> None:
    room = IMAGE_BYTES
    for shot in screenshots_of(report.rounds, references):
        if shot.picture:
            picture = tx.blobs.load(shot.picture, Picture)
            data = tx.blobs.bytes(picture.ref) if len(report.screenshots) < _MOST_SCREENSHOTS else None
            if data is None or len(data) > room:
                report.screenshots_left_out += 1
                continue
            room -= len(data)
            shot.media_type, shot.data = picture.media_type, data
            shot.width, shot.height = picture.width, picture.height
        report.screenshots.append(shot)
