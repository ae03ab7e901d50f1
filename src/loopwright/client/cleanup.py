"""Reclaim disk space. A worktree is removed only once its work is saved."""

import asyncio
import time
from pathlib import Path

from loopwright.adapters.git.remotes import Remote
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.host.files import delete
from loopwright.adapters.host.leftovers import reclaim
from loopwright.adapters.host.machine import Host
from loopwright.adapters.sandbox.backends import sandboxes
from loopwright.adapters.store.sweeping import sweep
from loopwright.client.session import Session
from loopwright.domain.common.base import Record
from loopwright.domain.common.errors import LoopwrightError


class Leftover(Record):
    worktree: str
    removed: bool
    reason: str


class Cleanup(Record):
    dry_run: bool
    worktrees: list[Leftover] = []
    transcripts: list[str] = []
    """These runs lose their transcripts."""
    environments: list[str] = []
    """These results of `setup` and installs, and copies of /etc, are built again when needed."""
    remote_refs: int = 0
    """This counts the refs removed from under refs/loopwright/ on remotes."""
    store_bytes: int = 0
    warnings: list[str] = []


async def clean_up(session: Session, older_than: float, dry_run: bool) -> Cleanup:
    report = Cleanup(dry_run=dry_run)
    if not await session.store.exists():
        return report
    settings, before = session.settings, time.time() - older_than
    worktrees = Worktrees(settings.home, session.mirrors, sandboxes(settings))
    for folder in sorted((settings.home / "worktrees").glob("*")):
        try:
            reason, removed = await _reclaim(session, worktrees, folder.name, dry_run), True
        except (LoopwrightError, OSError) as error:
            reason, removed = str(error), False
        report.worktrees.append(Leftover(worktree=str(folder), removed=removed, reason=reason))
    if not await session.store.any_live_run():
        report.environments = await asyncio.to_thread(_drop_unused, settings.home, before, dry_run)
        if not dry_run:
            await asyncio.to_thread(session.mirrors.remove_strangers)
        for remote in Remote.known_to(settings.home):
            try:
                report.remote_refs += await _prune(session, remote, before, dry_run)
            except LoopwrightError as error:
                report.warnings.append(str(error))
    swept = await session.store.write(sweep, before, dry_run)
    report.transcripts, report.store_bytes = swept.runs, swept.size
    return report


async def _prune(session: Session, remote: Remote, before: float, dry_run: bool) -> int:
    """Drop only this host's commits and this store's runs, since another fleet may share the remote."""
    shared = await asyncio.to_thread(remote.shared)
    commits = await asyncio.to_thread(session.mirrors.kept_before, str(remote.clone), before)

    async def is_old_run(key: str) -> bool:
        ended = (await session.store.status(key)).ended_at if await session.store.has_run(key) else None
        return ended is not None and ended.timestamp() < before

    old = [ref for ref, owner in shared.items() if owner in commits or await is_old_run(owner)]
    if not dry_run:
        await asyncio.to_thread(remote.drop, old)
    return len(old)


def _drop_unused(home: Path, before: float, dry_run: bool) -> list[str]:
    """A layer's record is touched at each use, so its mtime is the last use."""
    unused = [record for record in home.glob("environments/*/layer.json") if record.stat().st_mtime < before]
    for record in () if dry_run else unused:
        record.unlink()  # This goes first, so that a half-deleted layer never looks whole.
        delete(record.parent)
    return [str(record.parent) for record in unused] + _drop_old_etc(home / "etc", before, dry_run)


def _drop_old_etc(store: Path, before: float, dry_run: bool) -> list[str]:
    """Each change to /etc leaves a copy behind. The newest is the one in use."""
    copies = sorted((copy.stat().st_mtime, copy) for copy in store.glob("*"))
    old = [copy for made, copy in copies[:-1] if made < before]
    for copy in () if dry_run else old:
        delete(copy.rename(copy.with_suffix(".old")))  # Rename first, so that half a copy is never mounted.
    return [str(copy) for copy in old]


async def _reclaim(session: Session, worktrees: Worktrees, name: str, dry_run: bool) -> str:
    key = name.partition("-")[0]
    if await session.store.has_run(key):
        await session.status(key)  # This ends the record of a run whose workflow is gone.
    return await reclaim(session.store, Host(session.settings), session.mirrors, worktrees, name, dry_run)
