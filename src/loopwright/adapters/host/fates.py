"""Brings the recorded fates of results up to date with their repositories.

A live run has no result, so its status is read without importing what searches a repository.

Each look compares the refs with those in the result's record, and searches only what has moved.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Collection
from pathlib import Path

from loopwright.adapters.store.database import Store
from loopwright.adapters.store.fates import neighbours, record_fates, results_to_look_for
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import is_url
from loopwright.domain.runs.fates import TAKEN, Result

logger = logging.getLogger(__name__)


def is_local(url: str) -> bool:
    return url.startswith("file://")


async def refresh_fates(
    store: Store, home: Path, keys: Collection[str] | None = None, may_fetch: Callable[[str], bool] = is_local
) -> None:
    """Look for the results behind these runs, or for all. A repository out of reach changes nothing.

    A repository given as a URL is fetched first if `may_fetch` allows, and else read as last fetched.
    """
    for repo, results in (await store.read(results_to_look_for, keys)).items():
        fetches = is_url(repo) and any(each.last.fate not in TAKEN for each in results) and may_fetch(repo)
        try:
            await _refresh(store, home, repo, results, fetches)
        except (LoopwrightError, OSError) as error:
            logger.debug("The fates of results stay as they were: %s", error)


def folder_of(home: Path, repo: str) -> str:
    from loopwright.adapters.git.remotes import Remote

    return str(Remote.at(home, repo).clone) if is_url(repo) else repo


async def _refresh(store: Store, home: Path, repo: str, results: list[Result], fetches: bool) -> None:
    from loopwright.adapters.git.fates import FateFinder
    from loopwright.adapters.git.mirror import Mirrors
    from loopwright.adapters.git.remotes import Remote

    folder, is_current = folder_of(home, repo), not is_url(repo)
    if fetches:
        with contextlib.suppress(LoopwrightError):
            await asyncio.to_thread(Remote.at(home, repo).refresh)
            is_current = True
    finder = await asyncio.to_thread(FateFinder, folder, Mirrors(home).path(folder), is_current)
    if outdated := await asyncio.to_thread(finder.outdated, results):
        decisions = await asyncio.to_thread(finder.decide, outdated, await store.read(neighbours, repo))
        if changed := [(result, new, edits) for result, new, edits in decisions if new != result.last]:
            await store.write(record_fates, changed)
