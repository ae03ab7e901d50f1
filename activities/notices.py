"""Telling the user that a run waits or has ended."""

from __future__ import annotations

import logging
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from loopwright.activities.effects import Effects, Recorder
from loopwright.activities.support import durable
from loopwright.domain.base import Model
from loopwright.domain.status import Event, announcement
from loopwright.domain.steps import Notice

if TYPE_CHECKING:
    from loopwright.adapters.notifier import Notifier
    from loopwright.adapters.store.database import Store, Tx

logger = logging.getLogger(__name__)


class Notices:
    def __init__(self, store: Store, effects: Effects, notifier: Notifier) -> None:
        self._store, self._effects, self._notifier = store, effects, notifier

    @durable
    async def notify(self, notice: Notice) -> None:
        """A failure here is a warning on the run, and nothing more."""

        async def job(_interrupted: bool) -> Recorder[Model]:
            spec = await self._store.spec(notice.run)
            status = await self._store.read(lambda tx: tx.records.status(notice.run))
            try:
                news = announcement(status)
                problems = await self._notifier.send(*news, spec.options.backoff) if news else []
            except Exception as error:
                logger.exception("Could not notify")
                problems = [f"Could not notify ({type(error).__name__}); see the worker's log."]

            def record(tx: Tx) -> Model:
                for problem in problems:
                    tx.records.add_event(
                        notice.run, Event(kind="warning", text=problem, at=datetime.now(UTC))
                    )
                return Model()

            return record

        await self._effects.once(f"{notice.run}/notice/{notice.revision}", notice.run, Model, job)
