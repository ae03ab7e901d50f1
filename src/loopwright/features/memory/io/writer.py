"""The way that activities write to memory."""

from collections.abc import Callable
from datetime import UTC, date, datetime

from loopwright.adapters.store.database import Store, Tx
from loopwright.domain.common.secrets import mask
from loopwright.domain.workspace.environment import CommandEnvironment
from loopwright.features.memory.io.repository import MemoryRepository
from loopwright.features.memory.schema.entries import MemoryEdit


def today() -> date:
    return datetime.now().astimezone().date()


class MemoryWriter:
    """Applies a run's edits, and notes each on the run's record. An untrusted run's wait for approval."""

    def __init__(
        self, store: Store, repository: MemoryRepository, secrets: Callable[[CommandEnvironment], list[str]]
    ) -> None:
        self._store, self._repository, self.secrets = store, repository, secrets

    async def write(self, run: str, job: str, edits: list[MemoryEdit], quotes_run: bool = True) -> None:
        """`quotes_run` may be False only if the edits hold nothing that the run read, wrote or printed."""
        if not edits:
            return
        spec = await self._store.spec(run)
        run_id = (await self._store.status(run)).id
        secrets = self.secrets(spec.site)
        edits = [edit.model_copy(update={"output": mask(edit.output, secrets)}) for edit in edits]
        for edit in edits:
            edit.untrusted |= spec.untrusted and quotes_run
        began = datetime.now(UTC)
        changes = await self._repository.apply(spec.place, edits, run_id, f"{run}/{job}", secrets)

        def record(tx: Tx) -> None:
            for change in changes:
                # Each check of a person's broken fact proposes the same demotion.
                if not (change.after and change.after.suspended and change.at < began):
                    tx.records.note(run, "memory", change.summary)

        await self._store.write_in(run, record)
