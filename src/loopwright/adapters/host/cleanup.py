"""Reclaims disk space, for `gc` and for the worker. Nothing that may be unmerged work is removed unasked.

The worker contacts no remote, so only `gc` notices that a URL is gone, or prunes this host's old refs under
refs/loopwright/. Nothing prunes the refs of a host that was lost.
"""

import asyncio
import contextlib
import fcntl
import os
import time
from collections.abc import AsyncIterator
from pathlib import Path

from loopwright.adapters.git.left_out import LEFT_OUT
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.remotes import Remote
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.host import caches
from loopwright.adapters.host.fates import refresh_fates
from loopwright.adapters.host.files import delete
from loopwright.adapters.host.leftovers import reclaim
from loopwright.adapters.host.lost_repositories import LostMirror, LostRepositories
from loopwright.adapters.host.machine import Host
from loopwright.adapters.host.trash import empty_trash
from loopwright.adapters.sandbox.backends import sandboxes
from loopwright.adapters.store.database import Store
from loopwright.adapters.store.fates import with_fates
from loopwright.adapters.store.results import repositories, work_left
from loopwright.adapters.store.sweeping import has_expired, sweep
from loopwright.domain.common.base import Record
from loopwright.domain.common.errors import LoopwrightError
from loopwright.settings import Settings

_IN_USE_SECONDS = 3600.0
"""While a run is live, it may be about to use whatever was used this recently."""
_SETTLING_SECONDS = 60.0
"""For this long after a run's end, its workflow or the worker may still be removing its worktrees."""


class Leftover(Record):
    worktree: str
    removed: bool
    reason: str


class Cleanup(Record):
    dry_run: bool
    worktrees: list[Leftover] = []
    mirrors: list[LostMirror] = []
    """These are the mirrors of repositories that are gone, with any clone."""
    transcripts: list[str] = []
    """These runs lose their transcripts."""
    environments: list[str] = []
    """These results of `setup` and installs, and copies of /etc, are built again when needed."""
    left_out: list[str] = []
    """These folders hold copies of the ignored files that makers wrote."""
    logs: list[str] = []
    remote_refs: int = 0
    """This counts the refs removed from under refs/loopwright/ on remotes."""
    store_bytes: int = 0
    warnings: list[str] = []


class Cleaner:
    def __init__(
        self, settings: Settings, store: Store, older_than: float, dry_run: bool = False, asked: bool = True
    ) -> None:
        """Unless the user `asked`, no remote is contacted, and a doubt keeps a thing."""
        self._settings, self._home, self._store = settings, settings.home.resolve(), store
        self._before, self._dry_run, self._asked = time.time() - older_than, dry_run, asked
        self._mirrors = Mirrors(settings.home)

    async def run(self, forget: str | None = None, short_of_room: bool = False) -> Cleanup:
        """`forget` names a repository that is gone, whose mirror goes even if it holds unmerged work."""
        report, store, dry_run = Cleanup(dry_run=self._dry_run), self._store, self._dry_run
        if not await store.exists():
            return report
        async with _alone_in(self._home):
            report.worktrees = await self._reclaim_worktrees()
            if not dry_run:
                await asyncio.to_thread(empty_trash, self._home)
            known = await store.read(repositories)
            live_since = min((each.live_since for each in known if each.live_since), default=time.time())
            idle = time.time() - (_IN_USE_SECONDS if any(each.live_since for each in known) else 0)
            unused = idle if short_of_room else min(self._before, idle)
            report.environments = [
                *await asyncio.to_thread(caches.drop_layers, self._home, unused, dry_run),
                *await asyncio.to_thread(caches.drop_etc_copies, self._home, unused, live_since, dry_run),
            ]
            report.logs = await asyncio.to_thread(caches.trim_logs, self._home, self._before, dry_run)
            if not (dry_run or any(each.has_live_stranger for each in known)):
                await asyncio.to_thread(self._mirrors.remove_strangers)
            busy = {each.name for each in known if each.live_since}
            for remote in Remote.known_to(self._home) if self._asked else ():
                try:
                    report.remote_refs += 0 if remote.url in busy else await self._prune(remote)
                except LoopwrightError as error:
                    report.warnings.append(str(error))
            await refresh_fates(store, self._home)
            fates = {work.key: fate for work, fate in await store.read(with_fates)}
            lost = LostRepositories(self._home, self._before, dry_run, self._asked, fates)
            report.mirrors = await asyncio.to_thread(lost.tidy, known, await store.read(work_left), forget)
            report.mirrors += await asyncio.to_thread(lost.drop_unowned, known, min(idle, live_since))
            report.worktrees = [
                each for each in report.worktrees if each.removed or Path(each.worktree).exists()
            ]
            spared = set() if self._asked else await self._awaiting_their_owner(lost)
            report.left_out = await self._drop_left_out(spared)
            # A sweep holds up every write.
            if self._asked or await store.read(has_expired, self._before, spared):
                swept = await store.write(sweep, self._before, dry_run, spared)
                report.transcripts, report.store_bytes = swept.runs, swept.size
        return report

    async def _awaiting_their_owner(self, lost: LostRepositories) -> set[str]:
        """Return the keys of the runs whose work is unmerged, or is still in a worktree."""
        unmerged = await asyncio.to_thread(lost.awaiting, await self._store.read(work_left))
        unsaved = {folder.name.partition("-")[0] for folder in self._home.glob("worktrees/*")}
        return {work.key for work in unmerged} | unsaved

    async def _drop_left_out(self, spared: set[str]) -> list[str]:
        """A run's copies go when its transcripts do."""
        dropped = []
        for folder in sorted((self._home / LEFT_OUT).glob("*")):
            key = folder.name.partition("-")[0]
            ended = await self._ended_at(key) if await self._store.has_run(key) else folder.stat().st_mtime
            if ended and ended < self._before and key not in spared:
                dropped.append(str(folder))
                if not self._dry_run:
                    await asyncio.to_thread(delete, folder)
        return dropped

    async def _reclaim_worktrees(self) -> list[Leftover]:
        host, found = Host(self._settings), []
        worktrees = Worktrees(self._home, self._mirrors, sandboxes(self._settings))
        for folder in sorted((self._home / "worktrees").glob("*")):
            if not self._asked and await self._has_just_ended(folder.name.partition("-")[0]):
                continue
            try:
                where = (self._store, host, self._mirrors, worktrees, folder.name)
                reason, removed = await reclaim(*where, self._dry_run, whole_only=not self._asked), True
            except (LoopwrightError, OSError) as error:
                reason, removed = str(error), False
            found.append(Leftover(worktree=str(folder), removed=removed, reason=reason))
        return found

    async def _has_just_ended(self, key: str) -> bool:
        return (await self._ended_at(key) or 0) > time.time() - min(
            _SETTLING_SECONDS, self._settings.gc_interval
        )

    async def _ended_at(self, key: str) -> float | None:
        ended = (await self._store.status(key)).ended_at if await self._store.has_run(key) else None
        return ended.timestamp() if ended else None

    async def _prune(self, remote: Remote) -> int:
        """Drop only this host's commits and this store's runs, since another fleet may share the remote."""
        shared = await asyncio.to_thread(remote.shared)
        commits = await asyncio.to_thread(self._mirrors.kept_before, str(remote.clone), self._before)
        old = [
            ref
            for ref, owner in shared.items()
            if owner in commits or (await self._ended_at(owner) or self._before) < self._before
        ]
        if not self._dry_run:
            await asyncio.to_thread(remote.drop, old)
        return len(old)


@contextlib.asynccontextmanager
async def _alone_in(home: Path) -> AsyncIterator[None]:
    """Let one cleanup run at a time. The lock is on the folder, since a full disk takes no new file."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = os.open(home, os.O_RDONLY)
    try:
        while True:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            await asyncio.sleep(0.1)
        yield
    finally:
        os.close(folder)
