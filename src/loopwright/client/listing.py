"""Lists runs, each with the tasks of its tree."""

from collections.abc import Sequence

from loopwright.adapters.host.fates import refresh_fates
from loopwright.adapters.store.fates import open_results
from loopwright.adapters.store.listing import tasks_of
from loopwright.client.session import Session
from loopwright.domain.runs.status import RunStatus


async def latest(
    session: Session, limit: int, repos: Sequence[str] | None, statuses: Sequence[str]
) -> list[RunStatus]:
    if not await session.store.exists():
        return []
    keys = await session.store.latest_runs(limit, repos, statuses)
    runs = await session.statuses(keys)
    trees = await session.store.read(
        lambda tx: [tasks_of(tx, *each) for each in zip(keys, runs, strict=True)]
    )
    found = []
    for run, tasks in zip(runs, trees, strict=True):
        matching = [task for task in tasks if task.status in statuses]
        run.tasks = matching or tasks
        if not statuses or matching or run.status in statuses:
            found.append(run)
    return found[: max(limit, sum(run.status == "waiting" for run in found))]


async def unmerged(
    session: Session, limit: int, repos: Sequence[str] | None, statuses: Sequence[str]
) -> list[RunStatus]:
    if not await session.store.exists():
        return []
    await refresh_fates(session.store, session.settings.home, may_fetch=lambda _: True)
    found = [
        work
        for work in await session.store.read(open_results)
        if (repos is None or work.repo in repos) and (not statuses or work.run.status in statuses)
    ]
    return [await session.status(work.key, probe=False) for work in found[:limit]]
