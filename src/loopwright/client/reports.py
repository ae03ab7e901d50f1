"""Reports of one run, and of a span of time. They need no running stack."""

import time
from pathlib import Path

from loopwright.adapters.git.checkout import find_root
from loopwright.adapters.store.reports import read_report, read_trend
from loopwright.client.session import Session
from loopwright.domain.errors import LoopwrightError
from loopwright.domain.reports.diffs import Diff, by_file
from loopwright.domain.reports.runs import Report
from loopwright.domain.reports.trends import Trend, trend_of


async def report(session: Session, key: str) -> Report:
    status = await session.status(key)  # which notices a lost workflow, or a stack that is down
    found = await session.store.read(lambda tx: read_report(tx, key))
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
    return await session.store.read(lambda tx: read_trend(tx, now - seconds, now, root))
