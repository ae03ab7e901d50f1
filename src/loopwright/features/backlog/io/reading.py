"""Reads a backlog's tasks, and what earlier backlogs made of them, from the store."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from loopwright.adapters.store.fates import Fates, chain_keys
from loopwright.domain.common.text import one_line
from loopwright.domain.llm.models import to_dollars
from loopwright.domain.runs.fates import TAKEN
from loopwright.domain.runs.goal import MAKER_IS_BLOCKED
from loopwright.domain.runs.schema import child_key
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import Ending, RunStatus
from loopwright.domain.workspace.obstacles import CANNOT_PASS
from loopwright.features.backlog.logic import task_name
from loopwright.features.backlog.logic.endings import NOT_BEGUN, hold_up
from loopwright.features.backlog.logic.standing import Past, name_of, standings, wording_of
from loopwright.features.backlog.schema.stored import Claim, ListedTask, Mention, Place
from loopwright.features.backlog.schema.tasks import QUEUED, STARTS, TaskStatus
from loopwright.features.backlog.schema.workflow import MOST_TASKS, BacklogRequest, NextTasks, Task

if TYPE_CHECKING:
    from loopwright.adapters.store.database import Tx

# A routine lists a task every night, and each of its backlogs takes time to read. So when a task changes,
# filters and digests follow only for this many of them. `status` is always current.
_MOST_MENTIONS = 30


@dataclass
class Found:
    """A task as it stands, with the records of its goal and that goal's revisions."""

    shown: TaskStatus
    place: Place | None = None
    chain: list[RunStatus] = field(default_factory=list)
    key: str = ""
    """The key of the last of those."""
    arrival: str = ""
    """The commit with which it was merged, if that is known."""
    is_landed: bool = False


def goal_key(place: Place) -> str:
    return child_key(place.backlog, task_name(place.number))


def listed_tasks(tx: Tx, key: str) -> list[ListedTask]:
    return tx.results.all(key, ListedTask)


def tasks_given(tx: Tx, key: str) -> list[Task]:
    """Return the request's tasks, with those that were added."""
    request = tx.records.spec(key).request
    assert isinstance(request, BacklogRequest)
    return [each.task for each in listed_tasks(tx, key)] or request.tasks


def goals_shown(tx: Tx, key: str) -> dict[str, str]:
    """Map the name of each task that has begun to the key of its goal, whichever backlog ran that."""
    places = {task_name(each.number): _place_of(tx, key, each) for each in listed_tasks(tx, key)}
    return {name: goal_key(at) for name, at in places.items() if at and tx.records.exists(goal_key(at))}


def backlogs_showing(tx: Tx, key: str, goal: str) -> list[str]:
    """List the keys of this backlog, and of the latest others that show one of its goals."""
    own, others = _run_as(tx, key, goal), []
    for mention in [each for task in own for each in tx.results.all(task.name, Mention)][-_MOST_MENTIONS:]:
        other = mention.place.backlog
        listed = other != key and tx.results.get(other, ListedTask, str(mention.place.number))
        if listed and (place := _place_of(tx, other, listed)) and goal_key(place) == goal:
            others.append(other)
    return [key, *others]


def _run_as(tx: Tx, key: str, goal: str) -> list[ListedTask]:
    """Return the backlog's task that has this goal, or none."""
    numbers = (n for n in range(1, MOST_TASKS + 1) if child_key(key, task_name(n)) == goal)
    listed = goal != key and tx.results.get(key, ListedTask, str(next(numbers, 0)))
    return [listed] if listed else []


def statuses(tx: Tx, key: str, otherwise: Ending | None) -> list[TaskStatus]:
    """`otherwise` is the ending of the tasks that are still queued, if the backlog starts no more."""
    if not (listed := listed_tasks(tx, key)):
        ending = otherwise.model_dump(include={"status", "reason"}) if otherwise else {}
        return [TaskStatus(title=one_line(task.title, 200), **ending) for task in tasks_given(tx, key)]
    found = {each.number: find(tx, key, each) for each in listed}
    unable = [
        number
        for number, each in found.items()
        if not each.place
        or (otherwise if each.place.backlog == key else tx.records.has_ended(each.place.backlog))
    ]
    tasks = [each.shown for each in found.values()]
    hold_up(tasks, unable, otherwise or NOT_BEGUN)
    pasts = {number: as_past(each) for number, each in found.items()}
    for number, standing in standings(pasts, {each.number: each.after for each in listed}).items():
        task = tasks[number - 1]
        task.retried_by = _retried_by(tx, listed[number - 1], found[number])
        task.holds_discarded = discarded_under(tx, found[number].key) if task.can_land else []
        task.starts_again = standing in STARTS and not task.retried_by
    return tasks


def _retried_by(tx: Tx, listed: ListedTask, found: Found) -> str | None:
    """Name the goal with which a later backlog took up a failed task, in the same words or others."""
    if not (found.place and found.shown.id) or found.shown.is_done or found.shown.is_unfinished:
        return None
    places = (claim.place for claim in tx.results.all(listed.name, Claim))
    begun = {_started(tx, each.backlog): each for each in places if tx.records.exists(goal_key(each))}
    if (last := max(begun, default=0)) <= _started(tx, found.place.backlog):
        return None
    return tx.records.bare(goal_key(begun[last])).id


def discarded_under(tx: Tx, run: str) -> list[str]:
    """List the ids of the discarded results that this goal or revision is built on, if it is a task's.

    A deleted branch does not count, since its owner may only have tidied.
    """
    goal, ids = chain_keys(tx, run)[0], []
    key = tx.records.root(goal)
    numbers = [number for task in _run_as(tx, key, goal) for number in task.after]
    for number in numbers:
        before = find(tx, key, tx.results.one(key, ListedTask, str(number)))
        numbers += [each for each in before.shown.after if each not in numbers]
        ids += [run.id for run in before.chain[-1:] if run.discarded and not run.dismissed]
    return ids


def ready_tasks(tx: Tx, key: str, started: Collection[int]) -> tuple[list[ListedTask], NextTasks]:
    """Return the tasks that can start, and what the others wait for."""
    own = (each for each in listed_tasks(tx, key) if each.allowance and not each.ending)
    pending = [each for each in own if each.number not in started]
    tasks = statuses(tx, key, None) if any(each.after for each in pending) else []
    queued = [each for each in pending if not each.after or tasks[each.number - 1].status == QUEUED]
    awaited = {number for each in queued for number in each.after if not tasks[number - 1].is_done}
    watches = any(
        tasks[number - 1].earlier or _is_revised(tx, goal_key(Place(backlog=key, number=number)))
        for number in awaited
    )
    ready = [each for each in queued if awaited.isdisjoint(each.after)]
    return ready, NextTasks(watches=watches, is_held_up=len(queued) < len(pending))


def _is_revised(tx: Tx, goal: str) -> bool:
    return tx.records.exists(goal) and tx.records.newest_revision(goal) != goal


def results_before(tx: Tx, key: str, task: ListedTask) -> list[Found]:
    """List the results that a task starts from. One that changed nothing stands for what it came after."""
    listed, numbers, results = listed_tasks(tx, key), list(task.after), []
    for number in numbers:
        found = find(tx, key, listed[number - 1])
        if found.chain and (run := found.chain[-1]).commit not in (None, run.base):
            results += [found] if found.shown.is_done and not found.shown.holds_up else []
        else:
            numbers += [each for each in found.shown.after if each not in numbers]
    return results


def find(tx: Tx, key: str, listed: ListedTask) -> Found:
    place = _place_of(tx, key, listed)
    found = _at(tx, place) if place else Found(TaskStatus(title=""))
    shown = found.shown
    if not place and listed.ending:
        shown.status, shown.reason = listed.ending.status, listed.ending.reason
    shown.title, shown.after = one_line(listed.task.title, 200), listed.after
    shown.earlier = place is not None and place.backlog != key
    if shown.earlier and shown.can_land and not (shown.pull_request or found.is_landed):
        shown.unpublished = listed.unpublished or shown.unpublished
    return found


def past_of(tx: Tx, task: Task, backlog: Spec) -> tuple[Past, Place | None]:
    name = name_of(task, backlog)
    if not (claim := tx.results.get(name, Claim, wording_of(task))):
        return Past(was_reworded=bool(tx.results.all(name, Claim))), None
    found = _at(tx, claim.place)
    if found.shown.status == QUEUED and tx.records.has_ended(claim.place.backlog):
        return Past(), None
    return replace(as_past(found), can_be_proposed=can_be_proposed(tx, found)), claim.place


def can_be_proposed(tx: Tx, found: Found) -> bool:
    """A result that began from uncommitted edits cannot, since its pull request would publish them."""
    is_due = found.shown.can_land and not (found.shown.pull_request or found.is_landed)
    return is_due and not tx.records.spec(found.key).snapshot


def as_past(found: Found) -> Past:
    last = found.chain[-1:]
    return Past(
        found.shown,
        has_passed=any(run.status == "verified" for run in found.chain),
        was_dismissed=any(run.discarded or run.status == "rejected" for run in last),
    )


def _place_of(tx: Tx, key: str, listed: ListedTask) -> Place | None:
    """Once a backlog has ended, a task that never began shows what a later one made of it."""
    place = listed.worked_at
    if (place and tx.records.exists(goal_key(place))) or not tx.records.has_ended(key):
        return place
    claim = tx.results.get(listed.name, Claim, listed.wording)
    is_later = claim and (place or _started(tx, claim.place.backlog) > _started(tx, key))
    return claim.place if claim and is_later else place


def _started(tx: Tx, key: str) -> float:
    started = tx.records.bare(key).started_at
    return started.timestamp() if started else 0


def _at(tx: Tx, place: Place) -> Found:
    found, key = Found(TaskStatus(title=""), place), goal_key(place)
    shown = found.shown
    if tx.records.exists(key):
        _read_goal(tx, key, found)
    # The record of a goal that was terminated looks live for a while.
    if shown.is_unfinished and len(found.chain) < 2:
        listed = tx.results.get(place.backlog, ListedTask, str(place.number))
        if listed and listed.ending:
            shown.status, shown.reason = listed.ending.status, listed.ending.reason
    shown.reason = one_line(shown.reason, 700)
    return found


def _read_goal(tx: Tx, key: str, found: Found) -> None:
    keys = chain_keys(tx, key)
    found.chain, found.key = list(map(tx.records.bare, keys)), keys[-1]
    shown, run, fates = found.shown, found.chain[-1], Fates(tx)
    shown.id, shown.status, shown.branch, shown.reason = run.id, run.status, run.branch, run.reason
    shown.cost_usd = to_dollars(sum(tx.ledger.account(each).spent for each in keys))
    shown.pull_request = next((each.pull_request for each in found.chain[::-1] if each.pull_request), None)
    if run.ended and (work := fates.work(key)):
        record = fates.of(work)
        shown.fate, found.arrival = record.fate, record.arrival
        found.is_landed = any(each.pull_request for each in fates.landings(work))
    is_settled = shown.fate in (*TAKEN, "discarded") or found.is_landed
    shown.unpublished = [] if is_settled else run.unpublished
    # If the machine lacked something, a new try may go better with no answer.
    is_question = run.reason.startswith(MAKER_IS_BLOCKED) and CANNOT_PASS not in run.reason
    shown.asks = run.status == "blocked" and is_question and not (run.discarded or shown.fate in TAKEN)
