"""The client's part for reports: one run, the trend, the digest and the inbox."""

import shlex
import time
from collections.abc import Sequence
from pathlib import Path

from loopwright.adapters.git.checkout import find_root
from loopwright.adapters.host.notifier import Notifier
from loopwright.adapters.store.listing import Selection, known_repos
from loopwright.client.session import Session
from loopwright.domain.common.base import as_seconds, format_duration
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import is_url
from loopwright.domain.runs.standings import NEEDS, read_statuses
from loopwright.domain.runs.status import RunStatus
from loopwright.features.reports.io.digests import add_all_routines, chosen, read_digest
from loopwright.features.reports.io.fates import look_everywhere
from loopwright.features.reports.io.inbox import MOST_LOOKS, InboxReader
from loopwright.features.reports.io.reading import read_report, read_trend
from loopwright.features.reports.logic.digest_text import as_text
from loopwright.features.reports.logic.digests import MOST_IN_JSON, Digest
from loopwright.features.reports.logic.inbox import Inbox
from loopwright.features.reports.logic.runs import Report
from loopwright.features.reports.logic.trends import Trend, trend_of

_LOOKS_OUTSIDE_EVERY = 60.0
"""An open page asks for its run every second, which GitHub's rate limit would not allow."""


class Reports:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._next_look: dict[str, float] = {}
        self._inbox = InboxReader(session.store, session.settings.home)

    async def inbox(self, repo: str | None = None, limit: int = 30) -> Inbox:
        """Return what needs the owner, with up to `limit` results, and a third as many in other sections."""
        session, found = self._session, Inbox()
        if await session.store.exists():
            is_exact = repo and repo in await session.store.read(known_repos)  # This spares a call of git.
            repos = [str(repo)] if is_exact else await session.repos_meant(repo)
            found = await self._inbox.read(repos, limit)
        if found.running.items and not session.stack.find():
            absence = {"detail": session.stack.absence, "commands": []}
            found.running.items = [item.model_copy(update=absence) for item in found.running.items]
        found.daily_budget_usd = session.settings.daily_budget
        return found

    async def of_run(self, run_id: str, *, whole: bool = False) -> Report:
        """With `whole`, the diff gets more room than a file to share has."""
        key = await self._session.newest(run_id)
        if await self._session.store.has_ended(key) and self._next_look.get(key, 0) <= time.monotonic():
            self._next_look[key] = time.monotonic() + _LOOKS_OUTSIDE_EVERY
            await look_everywhere(self._session.store, self._session.settings, [key])
        status = await self._session.status(key)  # This notices a lost workflow or a stopped stack.
        found = await self._session.store.read(read_report, key)
        found.ui, found.commands = status.ui, status.commands
        if found.status == status.status:
            found.reason = status.reason
        from loopwright.features.reports.io.diffs import add_diffs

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

    async def digest(
        self,
        span: float | str = "24h",
        *,
        send: bool = False,
        repo: str | Path | None = None,
        status: Sequence[str] = (),
        limit: int | None = MOST_IN_JSON,
    ) -> Digest:
        """Sum up the runs that ended in this span, and all that are live. Beyond `limit`, count them."""
        seconds, statuses, session = as_seconds(span), read_statuses(status), self._session
        store, settings, found = session.store, session.settings, Digest()
        if send and not settings.notify:
            raise LoopwrightError(
                f"There is nowhere to send it. Set `notify` in {settings.home / 'config.toml'}."
            )
        among = Selection(time.time() - seconds, await session.repos_meant(repo), statuses)
        if await store.exists():
            if await store.read(lambda tx: tx.routines.live()):
                from loopwright.features.routines.service import Routines  # It is slow to load.

                await Routines(session).refresh()
            found = await store.read(read_digest, among, limit, await self._probed(among, limit))
            await store.read(add_all_routines, found, among, limit)
        filters = [
            *(["--repo", str(repo)] if repo else []),
            *(["--status", ",".join(status)] if status else []),
        ]
        found.rest = shlex.join(["loopwright", "digest", "--since", str(span), *filters, "--all"])
        if send:
            title = f"loopwright: the last {format_duration(seconds)}"
            notifier = Notifier(lambda: settings.notify)
            found.problems = await notifier.send(title, as_text(found), settings.backoff)
        return found

    async def _probed(self, among: Selection, limit: int | None) -> dict[str, RunStatus]:
        """Bring the runs that a digest shows up to date. A merged one makes room for another."""
        store, seen = self._session.store, set[str]()
        for _ in range(MOST_LOOKS):
            entries = await store.read(chosen, among, limit)
            undecided = (each for each in entries if each.branch or each.standing != "dismissed")
            if not (keys := [each.key for each in undecided if each.key not in seen]):
                break
            await look_everywhere(store, self._session.settings, keys)
            seen.update(keys)
        keys = [each.key for each in entries if each.standing in NEEDS]
        return {key: await self._session.probed_status(key) for key in keys}
