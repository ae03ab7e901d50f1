"""The digest of a span of time."""

import time
from pathlib import Path

from loopwright.adapters.git.checkout import find_root
from loopwright.adapters.host.notifier import Notifier
from loopwright.adapters.store.database import Tx
from loopwright.client.session import Session
from loopwright.domain.common.base import format_duration
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.runs.status import RunStatus
from loopwright.features.reports.io.reading import read_report, read_trend
from loopwright.features.reports.logic.diffs import Diff, by_file
from loopwright.features.reports.logic.digests import MOST_SENT, Digest, as_text, digest_of
from loopwright.features.reports.logic.runs import Report
from loopwright.features.reports.logic.trends import Trend, trend_of


async def report(session: Session, key: str) -> Report:
    status = await session.status(key)  # which notices a lost workflow, or a stack that is down
    found = await session.store.read(read_report, key)
    if found.status == status.status:
        found.reason = status.reason
    if found.base and found.commit:
        try:
            found.diff = by_file(await session.mirrors.diff(found.repo, found.base, found.commit))
        except LoopwrightError as error:
            found.diff = Diff(problem=str(error))
    return found


async def trend(session: Session, seconds: float, repo: str | Path | None) -> Trend:
    now, root = time.time(), None if repo is None else str(find_root(Path(repo).absolute()))
    if not await session.store.exists():
        return trend_of([], [], now - seconds, now, root)
    return await session.store.read(read_trend, now - seconds, now, root)


async def digest(session: Session, seconds: float, send: bool) -> Digest:
    store, settings, since, found = session.store, session.settings, time.time() - seconds, Digest()
    if send and not settings.notify:
        raise LoopwrightError(
            f"There is nowhere to send it. Set `notify` in {settings.home / 'config.toml'}."
        )
    if await store.exists():
        runs = [await session.status(key) for key in await store.active_runs(since)]
        runs = [run for run in runs if not run.ended_at or run.ended_at.timestamp() >= since]
        found = await store.read(_digest_of, runs)
    if send:
        title, notifier = (
            f"loopwright: the last {format_duration(seconds)}",
            Notifier(lambda: settings.notify),
        )
        found.problems = await notifier.send(title, as_text(found, MOST_SENT), settings.backoff)
    return found


def _digest_of(tx: Tx, runs: list[RunStatus]) -> Digest:
    return digest_of(runs, tx.memory.changes)
