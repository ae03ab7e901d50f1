"""Admits a routine's firing, and records how it went."""

from datetime import UTC, datetime

from loopwright.activities.runtime.defining import implements
from loopwright.activities.runtime.effects import Effects, Recorder
from loopwright.adapters.host.notifier import Notifier
from loopwright.adapters.store.database import Store, Tx
from loopwright.domain.common.base import Record
from loopwright.features.routines.io.schedules import Schedules
from loopwright.features.routines.logic.firings import admit, count, firing_id
from loopwright.features.routines.logic.launches import work_key
from loopwright.features.routines.schema import firings as schema
from loopwright.features.routines.schema.definitions import Trigger


class FiringActivities:
    def __init__(self, store: Store, effects: Effects, notifier: Notifier, schedules: Schedules) -> None:
        self._store, self._effects, self._notifier, self._schedules = store, effects, notifier, schedules

    @implements(schema.ADMIT_FIRING)
    async def admit_firing(self, arrival: schema.Arrival) -> schema.Admission:
        """Decide in one transaction, so that simultaneous firings see each other."""

        def decide(tx: Tx) -> schema.Admission:
            name, now = arrival.routine, datetime.now(UTC)
            applied = tx.routines.get(name)
            timing = applied and applied.timing
            run_id = arrival.id or firing_id(
                name, f"due {timing.key(arrival.due) if timing else arrival.due}"
            )
            firing = tx.routines.firing(run_id) or schema.Firing(
                id=run_id, routine=name, trigger=Trigger(source="schedule"), at=arrival.due
            )
            if firing.state == "queued":
                admit(applied, firing, tx.routines.lately(name, now), now)
                firing.execution = arrival.execution
                firing.work = work_key(applied, firing.trigger) if applied else ""
                tx.routines.save(firing)
            if firing.execution != arrival.execution:
                return schema.Admission(id=run_id, refusal="Skipped. It has fired already.")
            return schema.Admission(id=run_id, refusal=firing.note if firing.state == "skipped" else None)

        return await self._store.write(decide)

    @implements(schema.SETTLE_FIRING)
    async def settle_firing(self, outcome: schema.FiringResult) -> schema.SettledFiring:
        def settle(tx: Tx) -> schema.SettledFiring:
            firing = tx.routines.firing(outcome.id)
            assert firing
            applied, ran = tx.routines.get(firing.routine), tx.records.find(firing.id) is not None
            if firing.state != "ended":
                firing.state, firing.ending = "ended", outcome.ending
                firing.note = f"{firing.note} {outcome.note}".strip()
                if applied:
                    firing.paused_it = count(applied, firing.trigger, outcome.ending)
                    tx.routines.put(applied)
                tx.routines.save(firing)
            digest = bool(ran and applied and applied.routine.digest)
            return schema.SettledFiring(digest=digest, has_news=firing.paused_it or not ran)

        return await self._store.write(settle)

    @implements(schema.ANNOUNCE_FIRING)
    async def announce_firing(self, run_id: str) -> None:
        """Tell the user what no run can: that the routine has paused itself, or a run could not start."""
        firing, applied = await self._store.firing_with_routine(run_id)
        if not (firing and firing.ending and applied):
            return
        title, body = f"loopwright routine {applied.name}: could not start", firing.ending.reason
        if firing.paused_it:
            await self._schedules.put(applied)
            title, body = f"loopwright routine {applied.name}: paused", applied.why_paused or body

        async def job(_interrupted: bool) -> Recorder[Record]:
            problems = await self._notifier.send(title, body, applied.options.backoff)

            def record(tx: Tx) -> Record:
                note = " ".join([firing.note, *problems]).strip()
                tx.routines.save(firing.model_copy(update={"note": note}))
                return Record()

            return record

        await self._effects.once(f"routine/{run_id}/notice", run_id, Record, job)
