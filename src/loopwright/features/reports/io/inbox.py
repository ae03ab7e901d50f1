"""Reads the inbox. A page asks every second, so whatever has not changed is not read again."""

import asyncio
import math
import time
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

from loopwright.adapters.git.refs_watch import RefsWatch
from loopwright.adapters.host.fates import folder_of, is_local, refresh_fates
from loopwright.adapters.store.database import Store, Tx
from loopwright.adapters.store.fates import verified_goals
from loopwright.adapters.store.listing import Entry, Selection, count, entries, known_repos
from loopwright.adapters.store.progress import under_way
from loopwright.domain.common.text import one_line
from loopwright.domain.llm.models import to_dollars
from loopwright.domain.runs.repositories import short_names
from loopwright.domain.runs.standings import NEEDS, Need
from loopwright.domain.runs.status import LIVE
from loopwright.features.backlog.io.reading import discarded_under
from loopwright.features.backlog.schema.tasks import holding
from loopwright.features.reports.logic.inbox import (
    FAILURES_STAY,
    Inbox,
    InboxItem,
    Section,
    item_of,
    why_stuck,
)

_LIVE_SECONDS = 3  # A live run's cost, and a backlog's tasks, change without a change to its row.
MOST_LOOKS = 4


class InboxReader:
    def __init__(self, store: Store, home: Path) -> None:
        self._store, self._home = store, home
        self._turn = asyncio.Lock()
        self._watches: dict[str, RefsWatch] = {}
        self._looked_at = defaultdict[str, set[str]](set)
        self._totals: dict[tuple[Need, str, int], tuple[list[Entry], float, int]] = {}
        self._items: dict[str, tuple[Entry, float, InboxItem]] = {}

    async def read(self, repos: list[str] | None, limit: int) -> Inbox:
        async with self._turn:
            shown = await self._store.read(_shown, repos, limit)
            for _ in range(MOST_LOOKS):  # A merged result makes room for one that has had no look yet.
                if not await self._look([entry for section in shown.values() for entry in section]):
                    break
                shown = await self._store.read(_shown, repos, limit)
            return await self._store.read(self._read, repos, limit, shown)

    async def _look(self, shown: list[Entry]) -> bool:
        """Ask git about the results that are new here, or whose repository has moved. Tell if any was."""
        ended = [
            each for each in shown if each.standing == "ready" or (each.branch and each.standing != "running")
        ]
        for repo in await asyncio.to_thread(self._moved, {each.repo for each in ended}):
            self._looked_at[repo].clear()
        due = [each for each in ended if each.key not in self._looked_at[each.repo]]
        if due:
            await refresh_fates(self._store, self._home, [each.key for each in due])
        for each in due:
            self._looked_at[each.repo].add(each.key)
            self._items.pop(each.key, None)
        return bool(due)

    def _moved(self, repos: set[str]) -> list[str]:
        for repo in repos - self._watches.keys():
            folder = repo.removeprefix("file://") if is_local(repo) else folder_of(self._home, repo)
            self._watches[repo] = RefsWatch(folder)
        return [repo for repo in repos if self._watches[repo].has_moved()]

    def _read(self, tx: Tx, repos: list[str] | None, limit: int, shown: dict[Need, list[Entry]]) -> Inbox:
        known, today = known_repos(tx), datetime.now().astimezone().date()
        inbox = Inbox(
            repos=known,
            repo_names=short_names(known),
            to_approve={
                repo: n for repo, n in tx.memory.pending_counts().items() if repos is None or repo in repos
            },
            stuck_routines=_stuck_routines(tx, repos),
            spent_today_usd=to_dollars(tx.ledger.account(today.isoformat()).spent),
        )
        for need, found in shown.items():
            is_full = len(found) == _room(need, limit)
            total = self._total(tx, need, _selection(need, repos), found) if is_full else len(found)
            items = [_with_commands(tx, each, self._item(tx, each)) for each in found]
            setattr(inbox, need, Section(items=items, total=total))
        return inbox

    def _total(self, tx: Tx, need: Need, among: Selection, shown: list[Entry]) -> int:
        """Only a change to a run that is not shown can leave a total behind, and only for a moment."""
        which = need, str(among.repos), len(shown)
        was, until, total = self._totals.get(which, ([], 0, 0))
        if was != shown or time.monotonic() >= until:
            total = count(tx, need, among)
            self._totals[which] = shown, time.monotonic() + _LIVE_SECONDS, total
        return total

    def _item(self, tx: Tx, entry: Entry) -> InboxItem:
        was, until, item = self._items.get(entry.key, (None, 0, None))
        if item and was == entry and time.monotonic() < until:
            return item
        run = tx.records.status(entry.key)
        run.started_at = run.started_at or datetime.fromtimestamp(entry.started, UTC)
        root = tx.records.bare(entry.root) if entry.root != entry.key else None
        left = not root and entry.standing == "failed" and run.children and verified_goals(tx, entry.key)
        item = item_of(run, root, entry.standing, has_goals_to_land=bool(left))
        if entry.standing == "ready" and (discarded := discarded_under(tx, entry.key)):
            item.can_land, item.detail = False, holding(discarded)  # The page ticks whatever can land.
        changes = not run.ended or run.tasks or any(each.is_live for each in run.following)
        self._items[entry.key] = entry, time.monotonic() + (_LIVE_SECONDS if changes else float("inf")), item
        return item


def _with_commands(tx: Tx, entry: Entry, item: InboxItem) -> InboxItem:
    """These change every second, so they are never kept. A backlog's tasks have items of their own."""
    if item.status not in LIVE:
        return item
    found = under_way(tx, entry.root, item.id if item.root else None)
    own = [each for each in found if item.kind != "backlog" or each.run == item.id]
    return item.model_copy(update={"commands": own})


def _shown(tx: Tx, repos: list[str] | None, limit: int) -> dict[Need, list[Entry]]:
    return {need: entries(tx, need, _selection(need, repos), _room(need, limit)) for need in NEEDS}


def _room(need: Need, limit: int) -> int:
    """Results are landed together. The others are dealt with one by one, and the page fills up again."""
    return limit if need == "ready" else math.ceil(limit / 3)


def _stuck_routines(tx: Tx, repos: list[str] | None) -> dict[str, str]:
    stuck = {}
    for routine in (each for each in tx.routines.all() if repos is None or each.repo in repos):
        last = tx.routines.last_admitted(routine.name)
        if why := why_stuck(routine, None if last and tx.records.find(last.id) else last):
            stuck[routine.name] = one_line(why, 700)
    return stuck


def _selection(need: Need, repos: list[str] | None) -> Selection:
    return Selection(since=time.time() - FAILURES_STAY if need == "failed" else 0, repos=repos)
