"""TODO."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING

from loopwright.domain.common.secrets import mask
from loopwright.domain.runs.status import Event
from loopwright.domain.workspace.environment import CommandEnvironment
from loopwright.features.memory.schema.entries import MemoryEdit

if TYPE_CHECKING:
    from loopwright.adapters.store.database import Store, Tx
    from loopwright.features.memory.io.repository import MemoryRepository


def today() -> date:
    return datetime.now().astimezone().date()


class MemoryWriter:
    """Every edit of a run goes through here, and onto the run's record."""

    def __init__(
        self, store: Store, library: MemoryRepository, secrets: Callable[[CommandEnvironment], list[str]]
    ) -> None:
        self._store, self._library, self.secrets = store, library, secrets

    async def write(self, run: str, job: str, edits: list[MemoryEdit]) -> None:
        spec = await self._store.spec(run)
        run_id = (await self._store.read(lambda tx: tx.records.status(run))).id
        secrets = self.secrets(spec.site)
        edits = [edit.model_copy(update={"output": mask(edit.output, secrets)}) for edit in edits]
        changes = await self._library.apply(spec.place, edits, run_id, f"{run}/{job}", secrets)

        def record(tx: Tx) -> None:
            for change in changes:
                tx.records.add_event(run, Event(kind="memory", text=change.summary, at=datetime.now(UTC)))

        await self._store.write(record)
