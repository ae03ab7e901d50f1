"""Keeps the fates of results up to date, so that they are on record though nobody asks."""

import asyncio
import logging
import time
from datetime import UTC, datetime

from loopwright.activities.runtime.dependencies import SharedAdapters
from loopwright.adapters.host.fates import refresh_fates
from loopwright.adapters.store.database import Store
from loopwright.adapters.store.fates import with_fates
from loopwright.adapters.store.results import Work
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.runs.fates import TAKEN, seconds_between_looks
from loopwright.features.publishing.io.fates import ask_about_pull_requests
from loopwright.settings import Settings
from loopwright.workers.corrections import learn_from_corrections

_POLL_SECONDS = 20.0
_REST_FOR_EACH_SECOND = 50  # However many results there are, this takes a small share of the worker's time.

logger = logging.getLogger(__name__)


async def watch_fates(shared: SharedAdapters) -> None:
    """Run for the worker's whole life. No failure here may stop it."""
    watcher, busy = FateWatcher(shared.store), 0.0
    while True:
        await asyncio.sleep(_POLL_SECONDS + _REST_FOR_EACH_SECOND * busy)
        began = time.process_time()
        try:
            await watcher.look(shared.current_settings())
            await learn_from_corrections(shared)
        except (LoopwrightError, OSError) as error:
            logger.warning("The fates of results could not be looked for: %s", error)
        except Exception:
            logger.exception("The look for the fates of results failed")
        busy = min(time.process_time() - began, 10)


class FateWatcher:
    """Looks at local repositories each time, and asks a remote or GitHub more seldom as a result ages."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._asked: dict[str, datetime] = {}

    async def look(self, settings: Settings) -> None:
        now, found = datetime.now(UTC), await self._store.read(with_fates)
        due = [work for work, fate in found if fate not in TAKEN and self._is_due(work, fate == "open", now)]
        keys, repos = {work.key for work in due}, {work.repo for work in due}
        self._asked |= dict.fromkeys(keys, now)
        if due:
            await ask_about_pull_requests(self._store, settings.home, settings.github_api, keys)
        await refresh_fates(self._store, settings.home, may_fetch=repos.__contains__)

    def _is_due(self, work: Work, is_open: bool, now: datetime) -> bool:
        pause = seconds_between_looks((now - (work.run.ended_at or now)).total_seconds(), is_open)
        asked = self._asked.get(work.key)
        return pause is not None and (asked is None or (now - asked).total_seconds() >= pause)
