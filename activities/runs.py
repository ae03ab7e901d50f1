"""A run's record, from its opening to its final status."""

from __future__ import annotations

from typing import TYPE_CHECKING

from loopwright.activities.pinning import Pinning
from loopwright.activities.support import durable
from loopwright.domain.models import to_dollars
from loopwright.domain.runs import Opened, Recorded, Run, Snapshot, run_key
from loopwright.domain.status import RunStatus
from loopwright.domain.steps import OpenRun

if TYPE_CHECKING:
    from loopwright.adapters.git.mirror import Mirrors
    from loopwright.adapters.host import Host
    from loopwright.adapters.store.database import Store, Tx


class Runs:
    def __init__(self, store: Store, host: Host, mirrors: Mirrors, pinning: Pinning) -> None:
        self._store, self._host, self._mirrors = store, host, mirrors
        self._pinning = pinning

    @durable
    async def open_run(self, opening: OpenRun) -> Opened:
        """Mint the run's key, fill in the settings that the input lacks, and pin them with the base."""
        key = run_key(opening.execution)
        known = await self._store.read(lambda tx: tx.records.exists(key))
        spec = await (self._store.spec(key) if known else self._pinning.pin(key, opening.request))
        run = Run(
            key=key,
            id=opening.id,
            root_key=key,
            root_id=opening.id,
            queue=self._host.queue,
            base=spec.base,
            history_events=spec.options.history_events,
        )
        await self._store.write(lambda tx: tx.records.create(run, opening.execution, spec))
        trees = {
            commit: await self._mirrors.tree(spec.site.repo, commit) for commit in {spec.base, spec.start}
        }
        return spec.opened(run, trees)

    @durable
    async def record(self, snapshot: Snapshot) -> Recorded:
        def save(tx: Tx) -> Recorded:
            tx.records.save(snapshot)
            spent = to_dollars(tx.ledger.account(snapshot.run).spent)
            return Recorded(cost_usd=spent, asleep=tx.pulses.asleep(*snapshot.worked))

        return await self._store.write(save)

    @durable
    async def close_run(self, snapshot: Snapshot) -> RunStatus:
        def save(tx: Tx) -> RunStatus:
            tx.records.save(snapshot)
            return tx.records.status(snapshot.run).in_brief()

        return await self._store.write(save)
