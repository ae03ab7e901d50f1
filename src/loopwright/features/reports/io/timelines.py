"""Reads what a run's steps, parts and agents did when, and what they said."""

from typing import Any

from sqlalchemy import func, select

from loopwright.adapters.store.database import Tx
from loopwright.adapters.store.schema import conversations, events, messages
from loopwright.domain.runs.status import LIVE, SUCCESS, RunStatus
from loopwright.domain.runs.waits import Waited
from loopwright.features.reports.logic import agents, waiting
from loopwright.features.reports.logic.agents import Lane, Passage, Timeline
from loopwright.features.reports.logic.runs import Report


def add_timeline(tx: Tx, key: str, report: Report, parts: list[Any], waits: list[Waited]) -> None:
    """`parts` are the rows of the runs within it, and `waits` are its own and theirs."""
    start, end = (report.started_at or report.made_at).timestamp(), report.until.timestamp()
    lives = {row.id: (row.started, _ended(row) or end) for row in parts}
    person, cap = waiting.idle(waits, (start, end), lives) if waits else ([], [])
    report.waited_seconds, report.capped_seconds = waiting.seconds(person), waiting.seconds(cap)
    report.waits_now = bool(not report.ended and person and person[-1][1] == end)

    shown = [parts[n] for n in agents.worth_showing([row.status for row in parts])]
    root = tx.records.root(key)
    names = {key: ""} | {row.key: _name(row.id, report.id, root) for row in shown}
    talks, total = _conversations(tx, key, parts, names)
    steps = select(events.c.at, events.c.text).filter_by(run=key, kind="step").order_by(events.c.position)
    stood = waiting.joined([*person, *cap])
    lanes = agents.step_lanes([(at, text) for at, text in tx.db.execute(steps)], end, stood)
    lanes += agents.wait_lanes(person, cap)

    groups = [[lane.less(stood)] for run, lane in talks if run == key]
    for row in shown:
        own, life = waiting.held(waits, row.id), lives[row.id]
        stood = waiting.spans_of(own, life)
        lane = Lane(name=names[row.key], kind="run", spans=[life], about=row.goal, status=row.status)
        lane.run, lane.waits = row.id, waiting.idle(own, life, {})[0]
        if row.status in LIVE and lane.waits and lane.waits[-1][1] == end:
            lane.status = "waiting"  # Only its root's record says so.
        groups.append([each.less(stood) for each in (lane, *(t for run, t in talks if run == row.key))])
    groups.sort(key=lambda group: min((*group[0].spans, *group[0].waits), default=(end, end)))
    report.timeline = Timeline(
        lanes=lanes + [lane for group in groups for lane in group],
        runs_left_out=len(parts) - len(shown),
        conversations_left_out=total - len(talks),
    )


def _ended(row: Any) -> float | None:
    """Discarding a run updates its row too, so only its record tells when it ended."""
    run = RunStatus.model_validate_json(row.record)
    return (run.ended_at.timestamp() if run.ended_at else row.updated) if run.ended else None


def _name(child: str, parent: str, root: str) -> str:
    return child.removeprefix(f"{parent}/").replace(f"@{root[:6]}", "")


def _conversations(
    tx: Tx, key: str, parts: list[Any], names: dict[str, str]
) -> tuple[list[tuple[str, Lane]], int]:
    """Return the conversations to show, each with its run's key, and the total number."""
    family, failed = (
        {key, *(row.key for row in parts)},
        {row.key for row in parts if row.status not in SUCCESS},
    )
    began = select(func.min(messages.c.position)).where(messages.c.conversation == conversations.c.key)
    query = select(conversations.c.key, conversations.c.run, conversations.c.role)
    query = query.add_columns(began.scalar_subquery().label("began"))
    query = query.where(conversations.c.root == tx.records.root(key))
    found = [row for row in tx.db.execute(query) if row.began and row.run in family]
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
