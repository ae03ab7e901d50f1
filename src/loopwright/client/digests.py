"""The digest of a span of time."""

import time

from loopwright.adapters.notifier import Notifier
from loopwright.client.session import Session
from loopwright.domain.base import format_duration
from loopwright.domain.digests import MOST_SENT, Digest, as_text, digest_of
from loopwright.domain.errors import LoopwrightError


async def digest(session: Session, seconds: float, send: bool) -> Digest:
    store, settings, since, found = session.store, session.settings, time.time() - seconds, Digest()
    if send and not settings.notify:
        raise LoopwrightError(
            f"There is nowhere to send it. Set `notify` in {settings.home / 'config.toml'}."
        )
    if await store.exists():
        runs = [await session.status(key) for key in await store.read(lambda tx: tx.records.active(since))]
        runs = [run for run in runs if not run.ended_at or run.ended_at.timestamp() >= since]
        found = await store.read(lambda tx: digest_of(runs, tx.memory.changes))
    if send:
        title, notifier = (
            f"loopwright: the last {format_duration(seconds)}",
            Notifier(lambda: settings.notify),
        )
        found.problems = await notifier.send(title, as_text(found, MOST_SENT), settings.backoff)
    return found
