"""The client's part for reports: one run, the trend, and the digest."""

import time
from pathlib import Path

from loopwright.adapters.git.checkout import find_root
from loopwright.adapters.host.notifier import Notifier
from loopwright.adapters.store.listing import known_repos
from loopwright.client.session import Session
from loopwright.domain.common.base import as_seconds, format_duration
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import is_url
from loopwright.features.reports.io.diffs import add_diffs
from loopwright.features.reports.io.fates import look_everywhere
from loopwright.features.reports.io.inbox import InboxReader
from loopwright.features.reports.io.reading import read_report, read_trend
from loopwright.features.reports.logic.digests import (
    MOST_SENT,
    Digest,
    add_firings,
    add_routines,
    as_text,
    digest_of,
)
from loopwright.features.reports.logic.inbox import Inbox
from loopwright.features.reports.logic.runs import Report
from loopwright.features.reports.logic.trends import Trend, trend_of
from loopwright.features.routines.service import Routines


class Reports:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._inbox = InboxReader(session.store, session.settings.home)

    async def inbox(self, repo: str | None = None, limit: int = 30) -> Inbox:
        """Return what needs the owner, with up to `limit` items in each section."""
        session, found = self._session, Inbox()
        if await session.store.exists():
            is_exact = repo and repo in await session.store.read(known_repos)  # This spares a call of git.
            repos = [str(repo)] if is_exact else await session.repos_meant(repo)
            found = await self._inbox.read(repos, limit)
        if found.running.items and not session.stack.find():
            absence = {"detail": session.stack.absence}
            found.running.items = [item.model_copy(update=absence) for item in found.running.items]
        found.daily_budget_usd = session.settings.daily_budget
        return found

    async def of_run(self, run_id: str, *, whole: bool = False) -> Report:
        """With `whole`, the diff gets more room than a file to share has."""
        key = await self._session.newest(run_id)
        if await self._session.store.has_ended(key):  # A page asks about a live run every second.
            await look_everywhere(self._session.store, self._session.settings, [key])
        status = await self._session.status(key)  # This notices a lost workflow or a stopped stack.
        found = await self._session.store.read(read_report, key)
        found.ui = status.ui
        if found.status == status.status:
            found.reason = status.reason
        await add_diffs(found, self._session.mirrors, whole)
        return found

    async def trend(self, since: float | str = "30d", *, repo: str | Path | None = None) -> Trend:
        seconds = as_seconds(since)
        now, root = time.time(), None if repo is None else str(repo)
        if root and not is_url(root):
            root = str(find_root(Path(root).absolute()))
        if not await self._session.store.exists():
            return trend_of([], [], now - seconds, now, root)
        await look_everywhere(self._session.store, self._session.settings)
        return await self._session.store.read(read_trend, now - seconds, now, root)

    async def digest(self, span: float | str = "24h", *, send: bool = False) -> Digest:
        """Sum up the runs that ended in this span, and all that are live."""
        seconds = as_seconds(span)
        store, settings = self._session.store, self._session.settings
        since, found = time.time() - seconds, Digest()
        if send and not settings.notify:
            raise LoopwrightError(
                f"There is nowhere to send it. Set `notify` in {settings.home / 'config.toml'}."
            )
        if await store.exists():
            await Routines(self._session).refresh()
            await look_everywhere(store, settings, keys := await store.active_runs(since))
            runs = await self._session.statuses(keys)
            runs = [run for run in runs if not run.ended_at or run.ended_at.timestamp() >= since]
            found = await store.read(lambda tx: digest_of(runs, tx.memory.changes))
            await store.read(lambda tx: add_routines(found, tx.routines.all(), tx.routines.tallies(since)))
            add_firings(found, await store.read(lambda tx: tx.routines.without_a_run(since)))
        if send:
            title = f"loopwright: the last {format_duration(seconds)}"
            notifier = Notifier(lambda: settings.notify)
            found.problems = await notifier.send(title, as_text(found, MOST_SENT), settings.backoff)
        return found
