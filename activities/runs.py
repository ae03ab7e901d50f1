"""A run's record, from its opening to its final status."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from loopwright.activities.pinning import Pinning
from loopwright.activities.placing import place
from loopwright.activities.support import durable
from loopwright.domain.models import to_dollars
from loopwright.domain.payloads import as_result
from loopwright.domain.runs import KIND, Opened, Recorded, Run, Snapshot, run_key
from loopwright.domain.status import Glance, RunStatus
from loopwright.domain.steps import OpenRun
from loopwright.domain.tickets import ChildInput

if TYPE_CHECKING:
    from loopwright.adapters.git.mirror import Mirrors
    from loopwright.adapters.host import Host
    from loopwright.adapters.search_attributes import SearchAttributes
    from loopwright.adapters.store.database import Store, Tx

logger = logging.getLogger(__name__)


class Runs:
    def __init__(
        self, store: Store, host: Host, mirrors: Mirrors, pinning: Pinning, attributes: SearchAttributes
    ) -> None:
        self._store, self._host, self._mirrors = store, host, mirrors
        self._pinning, self._attributes = pinning, attributes

    @durable
    async def open_run(self, opening: OpenRun) -> Opened:
        """Mint the run's key, fill in the settings that the input lacks, and pin them with the base."""
        request = opening.request
        child = request if isinstance(request, ChildInput) else None
        key = child.key if child else run_key(opening.execution)
        if await self._store.read(lambda tx: tx.records.exists(key)):
            spec = await self._store.spec(key)
        elif isinstance(request, ChildInput):
            spec = await self._pinning.pin_child(request)
        else:
            spec = await self._pinning.pin(key, request)
        run = Run(
            key=key,
            id=opening.id,
            root_key=child.parent.root_key if child else key,
            root_id=child.parent.root_id if child else opening.id,
            queue="",
            base=spec.base,
            history_events=spec.options.history_events,
        )
        phase = child.ticket.phase if child else ""

        def create(tx: Tx) -> None:
            run.queue = place(tx, key, spec, child.parent if child else None, self._host.queue)
            tx.records.create(run, opening.execution, spec, phase)

        await self._store.write(create)
        trees = {
            commit: await self._mirrors.tree(spec.site.mirror, commit) for commit in {spec.base, spec.start}
        }
        opened = spec.opened(run, trees)
        opened.learn = opened.learn and run.is_root  # memory is written once, for the whole tree
        if run.is_root and await self._attributes.are_known():
            opened.labels = {KIND: opened.kind} if self._host.is_discreet else spec.labels()
        logger.info("Opened a run (%s) on %s", opened.kind, spec.base[:12])
        return opened

    @durable
    async def record(self, snapshot: Snapshot) -> Recorded:
        def save(tx: Tx) -> Recorded:
            tx.records.save(snapshot)
            spent = to_dollars(tx.ledger.account(snapshot.run).spent)
            root = tx.controls.get(snapshot.root)
            glance = None
            if snapshot.wants_glance:
                status = tx.records.status(snapshot.run)
                glance = Glance.of(status, snapshot.evidence, snapshot.run == snapshot.root)
            return Recorded(
                cost_usd=spent,
                asleep=tx.pulses.asleep(*snapshot.worked),
                budget=to_dollars(root.budget),
                more_iterations=root.more_iterations,
                glance=glance,
            )

        return await self._store.write(save)

    @durable
    async def close_run(self, snapshot: Snapshot) -> RunStatus:
        def save(tx: Tx) -> RunStatus:
            tx.records.save(snapshot)
            # A parent reads the rest from the store, so that its history holds no answers.
            return as_result(tx.records.status(snapshot.run)) if snapshot.control else snapshot.status

        status = await self._store.write(save)
        why = f": {status.reason}" if status.status == "error" else ""  # other reasons quote the work
        logger.info("Ended as %s, for $%.4f%s", status.status, status.cost_usd, why)
        return status
