"""Sums up recent runs, from their records alone."""

from collections.abc import Callable

from loopwright.domain.common.base import Record
from loopwright.domain.common.text import dollars, one_line, plural
from loopwright.domain.runs.fates import TAKEN, Fate
from loopwright.domain.runs.status import RunStatus
from loopwright.features.memory.schema.entries import MemoryChange
from loopwright.features.routines.schema.definitions import AppliedRoutine
from loopwright.features.routines.schema.firings import Firing, Tally

MOST_SENT = 15
"""The most items under each heading, since chat services cut long messages."""

_NOT_NOTIFIED, _NOT_PUBLISHED = "Could not notify", "Could not publish"


class DigestItem(Record):
    id: str
    status: str
    goal: str
    details: list[str]
    branch: str | None = None
    fate: Fate | None = None
    cost_usd: float = 0.0
    """This includes the digest's runs that it revises."""


class Digest(Record):
    verified: list[DigestItem] = []
    completed: list[DigestItem] = []
    """Runs that had nothing to prove, or nothing to do."""
    failed: list[DigestItem] = []
    waiting: list[DigestItem] = []
    running: list[DigestItem] = []
    learned: list[str] = []
    to_approve: list[str] = []
    """Changes to memory that wait for a person."""
    candidates: list[str] = []
    """Edits to Skills that wait for the gate."""
    dropped: list[str] = []
    undelivered: list[str] = []
    firings: dict[str, Tally] = {}
    """These are by routine."""
    paused: dict[str, str] = {}
    """By routine, why it is paused and how to resume it."""
    problems: list[str] = []
    """Errors in sending this digest."""
    runs: int = 0
    cost_usd: float = 0.0


def digest_of(runs: list[RunStatus], changes_in: Callable[[str], list[MemoryChange]]) -> Digest:
    """`changes_in` gives the history of a repository's memory."""
    digest = Digest(runs=len(runs), cost_usd=round(sum(run.cost_usd for run in runs), 9))
    for run in _newest_of_chains(runs):
        _section(digest, run).append(_item(run))
    delivered = _delivered(runs)
    for run in runs:
        faults = _NOT_NOTIFIED if run.id in delivered else (_NOT_NOTIFIED, _NOT_PUBLISHED)
        warnings = (e.text for e in run.events if e.kind == "warning" and e.text.startswith(faults))
        digest.undelivered += [one_line(f"{run.id}: {text}", 400) for text in dict.fromkeys(warnings)]
    ids, parts = {run.id for run in runs}, tuple(f"{run.id}/" for run in runs)
    gated = {edit.change for run in runs if run.evaluation for edit in run.evaluation.edits}
    by_state = {
        "applied": digest.learned,
        "pending": digest.to_approve,
        "candidate": digest.candidates,
        "dropped": digest.dropped,
    }
    for change in (each for repo in sorted({run.repo for run in runs}) for each in changes_in(repo)):
        theirs = change.run in ids or change.run.startswith(parts) or change.id in gated
        if theirs and all(entry.section != "session" for entry in change.entries):
            by_state.get(change.state, []).append(change.summary)
    digest.learned = list(dict.fromkeys(digest.learned))  # Routines amend the same entries repeatedly.
    return digest


def add_routines(digest: Digest, routines: list[AppliedRoutine], tallies: dict[str, Tally]) -> None:
    """Count the firings, and name each pause that the owner did not choose or that holds firings back."""
    digest.firings = tallies
    for each in routines:
        queued = tallies.get(each.name, Tally()).queued
        if each.paused_itself or (each.paused and queued):
            why = (
                each.why_paused or f"A person paused it. Go on with `loopwright routine resume {each.name}`."
            )
            digest.paused[each.name] = f"{plural(queued, 'firing')} queued. {why}"


def add_firings(digest: Digest, without_a_run: list[Firing]) -> None:
    """List the firings that are still fetching, or that ended before their run began."""
    for firing in without_a_run:
        status = firing.status(None)
        (digest.failed if status.ended else digest.running).append(_item(status))


def as_text(digest: Digest, most: int | None = None) -> str:
    sections = {
        "Paused routines": [f"{routine}: {why}" for routine, why in digest.paused.items()],
        "Waiting for you": list(map(_lines, digest.waiting)),
        "Verified": list(map(_lines, digest.verified)),
        "Failed": list(map(_lines, digest.failed)),
        "Completed": list(map(_lines, digest.completed)),
        "Still running": list(map(_lines, digest.running)),
        "Firings": [f"{routine}: {tally}" for routine, tally in digest.firings.items()],
        "Learned": digest.learned,
        "To approve, with `loopwright memory pending`": digest.to_approve,
        "To try, with `loopwright skill improve NAME --rounds 0`": digest.candidates,
        "Dropped by the gate": digest.dropped,
        "Not delivered": digest.undelivered,
    }
    parts = []
    for heading, items in sections.items():
        if items:
            more = [f"and {len(items) - most} more"] if most and len(items) > most else []
            lines = (f"- {item}" for item in (*items[:most], *more))
            parts.append("\n".join((f"{heading} ({len(items)})", *lines)))
    return "\n\n".join((*parts, f"Spent {dollars(digest.cost_usd)} on {plural(digest.runs, 'run')}."))


def _newest_of_chains(runs: list[RunStatus]) -> list[RunStatus]:
    """Drop each run whose revision is among them, and add its cost to that. `runs` are oldest first."""
    ids, carried, newest = {run.id for run in runs}, dict[str | None, float](), []
    for run in runs:
        cost = round(run.cost_usd + carried.get(run.id, 0), 9)
        if run.continued_by in ids:
            carried[run.continued_by] = cost
        else:
            newest.append(run.model_copy(update={"cost_usd": cost}))
    return newest


def _delivered(runs: list[RunStatus]) -> set[str]:
    """Return the ids of the runs that a later revision, or a merge, has made up for."""
    pushed, delivered = set[str](), set[str]()
    for run in reversed(runs):
        if run.continued_by in pushed | delivered or (run.continues and run.fate in TAKEN):
            delivered.add(run.id)
        if any(post.branch for post in run.published):
            pushed.add(run.id)
    return delivered


def _section(digest: Digest, run: RunStatus) -> list[DigestItem]:
    if run.status in ("waiting", "paused") or any(each.is_live and each.problem for each in run.following):
        return digest.waiting
    if not run.ended:
        return digest.running
    if run.fate in TAKEN:  # Only verified work reaches a pull request, however the last revision ended.
        return digest.verified if run.status == "verified" or run.pull_request else digest.completed
    if not run.succeeded:
        return digest.failed
    return digest.verified if run.status == "verified" else digest.completed


def _item(run: RunStatus) -> DigestItem:
    details = run.unpublished[:1] if run.status == "verified" else [run.reason]
    details += [f"Not met: {each.text}" for each in run.criteria if each.met is False][:3]
    if run.fate in TAKEN and run.pull_request and not run.succeeded:
        details = ["It was merged without this last revision."]
    for each in (each for each in run.following if each.state in ("following", "stopped")):
        details += [f"Following: {text}" for text in (each.problem, each.reason) if text]
        details += [] if each.is_live else [each.next_step(run.id)]
    details += [
        f"{each.kind}, {each.action.replace('_', ' ')}: {', '.join(each.tests[:3]) or each.cause}"
        + (f" ({each.branch})" if each.branch else "")
        for each in run.failures[:MOST_SENT]
    ]
    if moved := run.evaluation and run.evaluation.shift:
        moves = {"Newly failing": moved.newly_failing, "Newly passing": moved.newly_passing}
        details += [f"{move}: {', '.join(cases)}" for move, cases in moves.items() if cases]
    details += [post.url for post in run.published[:MOST_SENT]]
    details.append(f"Discarded: {run.discarded}" if run.discarded else f"Next: {run.next_step}")
    return DigestItem(
        id=run.id,
        status=run.status,
        goal=one_line(run.goal),
        details=[one_line(text, 300) for text in details if text],
        branch=run.branch,
        fate=run.fate,
        cost_usd=run.cost_usd,
    )


def _lines(item: DigestItem) -> str:
    state = item.status if item.fate in (None, "open") else f"{item.status}, {item.fate}"
    head = f"{one_line(item.id, 200)} ({state}, {dollars(item.cost_usd)}): {item.goal}"
    return "\n  ".join((head, *item.details))
