"""Decides which tasks a backlog runs, and claims them. Writers take turns, so no two backlogs claim one.

Deciding and claiming are one transaction. The store also says which tasks are ready, so that the workflow's
history holds only their numbers.
"""

from collections.abc import Sequence
from pathlib import Path

from loopwright.adapters.host.fates import refresh_fates
from loopwright.adapters.store.database import Store, Tx
from loopwright.adapters.store.locks import repository_lock
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import dollars, one_line, plural
from loopwright.domain.runs.options import Allowance
from loopwright.domain.runs.shares import Sharers
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import Ending
from loopwright.features.backlog.io.reading import (
    as_past,
    can_be_proposed,
    find,
    goal_key,
    listed_tasks,
    past_of,
)
from loopwright.features.backlog.logic import branch_for
from loopwright.features.backlog.logic.endings import TOO_LATE
from loopwright.features.backlog.logic.standing import REASONS, Past, name_of, standings, wording_of
from loopwright.features.backlog.schema.stored import Claim, ListedTask, Mention, Place
from loopwright.features.backlog.schema.tasks import STARTS, PlannedTask
from loopwright.features.backlog.schema.workflow import (
    MOST_TASKS,
    Addition,
    BacklogRequest,
    Listing,
    Task,
    prerequisites,
)
from loopwright.features.publishing.schema.workflow import PublishInput


async def plan_tasks(store: Store, home: Path, spec: Spec) -> list[PlannedTask]:
    """Say what a backlog that started now would do with each task. This claims nothing."""
    request = _request(spec)
    pasts = [Past()] * len(request.tasks)
    if await store.exists():
        await refresh_earlier(store, home, spec, request.tasks)
        pasts = await store.read(lambda tx: [past_of(tx, task, spec)[0] for task in request.tasks])
    found = standings(dict(enumerate(pasts, 1)), request.prerequisites())
    budget = _allowance(spec, sum(each in STARTS for each in found.values())).of(spec.options.budget)
    planned, proposes = [], bool(spec.publication and spec.publication.pull_request)
    for (number, standing), task, past in zip(found.items(), request.tasks, pasts, strict=True):
        plan = PlannedTask(standing=standing, reason=REASONS[standing])
        plan.is_proposed = proposes and (plan.starts or past.can_be_proposed)
        if plan.is_proposed and not plan.starts:
            plan.reason += " It gets the pull request that it lacks."
        if past.shown:
            plan.id, plan.branch = past.shown.id, past.shown.branch
        if plan.starts:
            plan.branch = spec.options.branch_prefix + branch_for(task.subject, number)
            plan.budget_usd = budget
        planned.append(plan)
    return planned


async def refresh_earlier(store: Store, home: Path, spec: Spec, tasks: Sequence[Task]) -> None:
    """Look whether the earlier results of these tasks were merged or deleted."""

    def goals(tx: Tx) -> list[str]:
        pasts = (past_of(tx, task, spec) for task in tasks)
        return [goal_key(place) for past, place in pasts if place and past.shown and past.shown.id]

    if keys := await store.read(goals):
        await refresh_fates(store, home, keys)


def list_tasks(tx: Tx, key: str, spec: Spec) -> Listing:
    listed = listed_tasks(tx, key) or _extend(tx, key, spec, [], _request(spec).tasks)
    own = [each.allowance for each in listed if each.allowance]
    said = f"work on {len(own)} of {plural(len(listed), 'task')}"
    share = f", with up to {dollars(own[0].of(spec.options.budget))} each" if own else ""
    return _listing(tx, key, spec, listed, said + share)


def add_task(tx: Tx, addition: Addition, spec: Spec) -> Listing:
    key, task = addition.run, addition.task
    listed = listed_tasks(tx, key) or _extend(tx, key, spec, [], _request(spec).tasks)
    same = next((each for each in listed if each.name == name_of(task, spec)), None)
    if same and same.wording != wording_of(task):
        raise LoopwrightError(f"Task {same.number} has that title and other text. Give this one its own.")
    if same and same.number <= addition.known:
        return Listing(count=len(listed), said=f"That is task {same.number} already")
    if not same:
        if len(listed) >= MOST_TASKS:
            raise LoopwrightError(f"A backlog has up to {MOST_TASKS} tasks. Start another.")
        listed += _extend(tx, key, spec, listed, [task], addition.is_late)
    added = listed[-1]
    rest = "" if added.allowance else f", but does not start it. {find(tx, key, added).shown.reason}"
    if added.worked_at and not added.allowance:
        rest = ", which another backlog has taken on"
    said = f"Added task {added.number}, {one_line(task.subject, 200)!r}{rest}"
    listing = _listing(tx, key, spec, listed, said.strip())
    listing.to_publish = {n: each for n, each in listing.to_publish.items() if n == added.number}
    return listing


def _extend(
    tx: Tx, key: str, spec: Spec, listed: list[ListedTask], tasks: Sequence[Task], is_late: bool = False
) -> list[ListedTask]:
    try:
        after = prerequisites([*(each.task for each in listed), *tasks])
    except ValueError as error:
        raise LoopwrightError(f"{error}.") from None
    tx.locks.take(claims := repository_lock(spec.site.origin))
    new = {number: past_of(tx, task, spec) for number, task in enumerate(tasks, len(listed) + 1)}
    # The owner may yet answer one of this backlog's own tasks, so what comes after it is taken on.
    known = {e.number: Past() if e.allowance else as_past(find(tx, key, e)) for e in listed}
    found = standings(known | {number: past for number, (past, _) in new.items()}, after)
    starting = [number for number in new if found[number] in STARTS and not is_late]
    count = len(starting) + sum(each.allowance is not None for each in listed)
    tx.results.put(key, Sharers(count=count))
    added = []
    for (number, (_, earlier)), task in zip(new.items(), tasks, strict=True):
        name, wording = name_of(task, spec), wording_of(task)
        is_skipped = found[number] not in (*STARTS, "held")
        row = ListedTask(
            number=number,
            task=task,
            name=name,
            wording=wording,
            after=after[number],
            worked_at=earlier if is_skipped else None,
            ending=TOO_LATE if is_late and not is_skipped else None,
        )
        if number in starting:
            row.worked_at, row.allowance = Place(backlog=key, number=number), _allowance(spec, count)
            if earlier and tx.records.exists(goal_key(earlier)):
                row.retries = tx.records.newest_revision(goal_key(earlier))
            tx.results.put(name, Claim(place=row.worked_at), wording, claims)
        tx.results.put(key, row, str(number))
        tx.results.put(name, Mention(place=Place(backlog=key, number=number)), key, claims)
        added.append(row)
    return added


def _listing(tx: Tx, key: str, spec: Spec, listed: list[ListedTask], said: str) -> Listing:
    listing = Listing(count=len(listed), said=said)
    needed = {number for each in listed if each.allowance for number in each.after}
    is_untrusted = any(each.task.issue is not None for each in listed)
    for each in listed:
        if each.allowance or not (found := find(tx, key, each)).key:
            continue
        is_untrusted |= each.number in needed and tx.records.is_untrusted(found.key)
        to = spec.publication and spec.publication.for_a_part
        if to and can_be_proposed(tx, found):
            ending = Ending(status="verified", reason=found.shown.reason)
            listing.to_publish[each.number] = PublishInput(run=found.key, ending=ending, attempt=1, to=to)
    if is_untrusted and not spec.untrusted:
        tx.records.distrust(key)
        listing.is_tainted = True
    return listing


def _allowance(spec: Spec, count: int) -> Allowance:
    return Allowance(dollars=_request(spec).task_budget, share=1 / max(count, 1))


def _request(spec: Spec) -> BacklogRequest:
    assert isinstance(spec.request, BacklogRequest)
    return spec.request
