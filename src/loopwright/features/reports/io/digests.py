"""Reads a digest from the store. All but the runs that it shows are only counted."""

from collections import Counter
from collections.abc import Mapping

from loopwright.adapters.store import listing
from loopwright.adapters.store.database import Tx
from loopwright.adapters.store.listing import Entry, Selection
from loopwright.domain.common.text import one_line
from loopwright.domain.runs.repositories import short_names
from loopwright.domain.runs.standings import NEEDS, SHOWN, as_task
from loopwright.domain.runs.status import RunStatus
from loopwright.features.memory.schema.entries import MemoryChange
from loopwright.features.reports.logic.digests import (
    LESSONS,
    NOT_NOTIFIED,
    NOT_PUBLISHED,
    SECTIONS,
    Digest,
    Tree,
    add_routines,
    add_tree,
    in_order_of_need,
    is_made_up_for,
    is_wanted,
)


def chosen(tx: Tx, among: Selection, limit: int | None) -> list[Entry]:
    """List the runs and tasks that a digest shows, with the roots of those tasks, oldest first."""
    groups = [listing.entries(tx, standing, among, limit) for standing in SHOWN]
    found = {each.key: each for each in in_order_of_need(groups, len(NEEDS))[:limit]}
    roots = [listing.entry(tx, root) for root in {each.root for each in found.values()} - found.keys()]
    return sorted((*found.values(), *roots), key=lambda each: each.started)


def read_digest(tx: Tx, among: Selection, limit: int | None, probed: Mapping[str, RunStatus]) -> Digest:
    """`probed` has, by key, statuses that say more than the store does."""
    digest, entries = Digest(statuses=list(among.statuses)), chosen(tx, among, limit)
    digest.runs, digest.cost_usd = listing.spend(tx, among)
    runs = {each.key: probed.get(each.key) or tx.records.status(each.key) for each in entries}
    names = short_names(listing.known_repos(tx))
    for each in (each for each in entries if each.key == each.root):
        run, own = runs[each.key], [task for task in entries if task.root == each.key != task.key]
        run.tasks = listing.tasks_of(tx, each.key, run)
        run.cost_usd = round(run.cost_usd + listing.cost_before(tx, each.key, among), 9)
        tasks = [(as_task(runs[task.key], run), task.standing) for task in own]
        if each.standing == "revised":  # Its revision stands for it, but not for its tasks.
            each = each._replace(standing="completed" if run.succeeded else "dismissed")
        add_tree(digest, Tree(run, each.standing, tasks), names)
    if limit and len(entries) >= limit:
        shown = Counter(each.standing for each in entries)
        for standing in SHOWN:
            digest.leave_out(SECTIONS[standing], listing.count(tx, standing, among) - shown[standing])
    if not among.statuses:
        _add_lessons(tx, digest, among, limit, list(runs.values()))
        _add_undelivered(tx, digest, among, limit)
    return digest


def add_all_routines(tx: Tx, digest: Digest, among: Selection, limit: int | None) -> None:
    """Add the routines, and the firings that are still fetching or ended before their run began."""
    routines = [each for each in tx.routines.all() if among.repos is None or each.repo in among.repos]
    repos = {each.name: each.repo for each in routines}
    only = None if among.repos is None else list(repos)
    if not among.statuses:
        tallies = tx.routines.tallies(among.since)
        add_routines(
            digest, routines, {name: n for name, n in tallies.items() if name in repos or only is None}
        )
    firings, total = tx.routines.without_a_run(among.since, only, limit)
    names = short_names({*listing.known_repos(tx), *repos.values()})
    for firing in firings:
        run = firing.status(None)
        run.repo = repos.get(firing.routine, "")
        if is_wanted(digest, run.status):
            add_tree(digest, Tree.without_a_record(run), names)
    digest.leave_out("failed", 0 if among.statuses else total - len(firings))


def _add_lessons(tx: Tx, digest: Digest, among: Selection, limit: int | None, runs: list[RunStatus]) -> None:
    ids = None if among.roots is None else [tx.records.bare(key).id for key in among.roots]
    gated = [tx.memory.get(edit.change) for run in runs if run.evaluation for edit in run.evaluation.edits]
    for state, name in LESSONS.items():
        changes, total = tx.memory.lessons(state, among.since, among.repos, ids, limit)
        digest.leave_out(name, total - len(changes))
        changes += [each.change for each in gated if each and each.change.state == state]
        setattr(digest, name, _summaries(changes))


def _summaries(changes: list[MemoryChange]) -> list[str]:
    """Routines amend the same entries repeatedly."""
    return list(dict.fromkeys(change.summary for change in changes))


def _add_undelivered(tx: Tx, digest: Digest, among: Selection, limit: int | None) -> None:
    warnings, total = listing.warnings(tx, (NOT_NOTIFIED, NOT_PUBLISHED), among, limit)
    digest.leave_out("undelivered", total - len(warnings))
    for key, run_id, text in warnings:
        if text.startswith(NOT_NOTIFIED) or not _is_made_up_for(tx, key):
            digest.undelivered.append(one_line(f"{run_id}: {text}", 400))


def _is_made_up_for(tx: Tx, key: str) -> bool:
    chain = [tx.records.status(key)]
    while chain[-1].continued_by and (later := tx.records.find(chain[-1].continued_by)):
        chain.append(tx.records.status(later))
    return is_made_up_for(chain[0], chain[1:])
