"""What a worker does for its disk without being asked: it holds the ballast, and cleans up."""

import asyncio
import logging
import time

from loopwright.adapters.host.cleanup import Cleaner, Cleanup
from loopwright.adapters.host.disk import disk_guard
from loopwright.adapters.store.database import Store
from loopwright.domain.common.errors import LoopwrightError
from loopwright.settings import Settings

_POLL_SECONDS = 1.0
_FIRST_SECONDS = 300.0
_SHORT_OF_ROOM_SECONDS = 60.0

logger = logging.getLogger(__name__)


async def keep_up(settings: Settings, store: Store) -> None:
    """Run for the worker's whole life. No failure here may stop it."""
    guard, was_short = disk_guard(settings.home), False
    guard.setting = settings.disk_reserve
    due = time.monotonic() + min(settings.gc_interval, _FIRST_SECONDS)
    due_if_short = 0.0
    with guard.holding_ballast():
        while True:
            await asyncio.sleep(min(_POLL_SECONDS, settings.gc_interval))
            if bool(notice := guard.notice()) != was_short:
                logger.warning("%s", notice or "The disk has room again")
            was_short = bool(notice)
            if settings.auto_gc and time.monotonic() >= (min(due, due_if_short) if was_short else due):
                await _clean_up(settings, store, was_short)
                due = time.monotonic() + settings.gc_interval
                due_if_short = time.monotonic() + _SHORT_OF_ROOM_SECONDS if was_short else 0.0


async def _clean_up(settings: Settings, store: Store, short_of_room: bool) -> None:
    try:
        cleaner = Cleaner(settings, store, settings.gc_older_than, asked=False)
        if removed := _removed(await cleaner.run(short_of_room=short_of_room)):
            logger.info("Cleaned up: %s", ", ".join(removed))
    except (LoopwrightError, OSError) as error:
        logger.warning("The cleanup stopped early: %s", error)
    except Exception:
        logger.exception("The cleanup failed")


def _removed(report: Cleanup) -> list[str]:
    return [
        *(each.worktree for each in report.worktrees if each.removed),
        *(each.mirror for each in report.mirrors if each.removed),
        *report.environments,
        *report.left_out,
        *report.logs,
        *(f"the transcripts of {run}" for run in report.transcripts),
    ]
