"""Admits a routine's firing, and records how it went."""

from datetime import UTC, datetime

from temporalio import activity

from loopwright.activities.runtime.defining import implements
from loopwright.activities.runtime.effects import Effects, Recorder
from loopwright.adapters.host.notifier import Notifier
from loopwright.adapters.store.database import Store, Tx
from loopwright.adapters.store.locks import routine_lock
from loopwright.domain.common.base import Record
from loopwright.domain.runs.status import RunStatus
from loopwright.features.routines.io.dispatch import Dispatcher
from loopwright.features.routines.io.schedules import MISSING, Schedules
from loopwright.features.routines.logic.firings import count, firing_id
from loopwright.features.routines.logic.launches import work_key
from loopwright.features.routines.logic.queue import Turn, admit, ending_of, next_look
from loopwright.features.routines.schema import firings as schema
from loopwright.features.routines.schema.definitions import Trigger


class FiringActivities:
    def __init__(self, store: Store, effects: Effects, notifier: Notifier, schedules: Schedules) -> None:
        self._store, self._effects, self._notifier, self._schedules = store, effects, notifier, schedules
        self._dispatcher = Dispatcher(store, schedules)

    @implements(schema.ADMIT_FIRING)
    async def admit_firing(self, arrival: schema.Arrival) -> schema.Admission:
        await self._dispatcher.repair(arrival.routine)
        firing, turn = await self._store.write_under(
            routine_lock(arrival.routine), _decide, arrival, activity.info().workflow_id or ""
        )
        if turn:
            wait = next_look(firing, turn.ahead, datetime.now(UTC))
            return schema.Admission(id=firing.id, wait=wait, reason=turn.reason)
        await self._dispatcher.move_on(arrival.routine)
        if firing.state == "skipped":
            return schema.Admission(id=firing.id, refusal=firing.note)
        if firing.state == "ended" or firing.execution != arrival.execution:
            return schema.Admission(id=firing.id, refusal="Skipped. It has fired already.")
        admission = await self._in_view_of_its_run(firing)
        applied = await self._store.routine(arrival.routine)
        admission.time_limit = applied.options.timeout if applied else None
        return admission

    async def _in_view_of_its_run(self, firing: schema.Firing) -> schema.Admission:
        """A firing that was reset in Temporal may have started its run before, and must not buy another."""
        if not (closed_as := await self._schedules.closed_as(firing.id)):
            wait = next_look(firing, 0, datetime.now(UTC))
            return schema.Admission(id=firing.id, wait=wait, reason=f"Its run {firing.id} is under way.")
        key = await self._store.find_run(firing.id)
        if not key and closed_as == MISSING:
            return schema.Admission(id=firing.id)
        run = await self._store.status(key) if key else RunStatus(id=firing.id)
        if firing.work and (run.kind, run.status) == ("verify", "unverified"):
            return schema.Admission(id=firing.id, reuses_id=True)
        return schema.Admission(id=firing.id, ending=ending_of(run))

    @implements(schema.SETTLE_FIRING)
    async def settle_firing(self, outcome: schema.FiringResult) -> schema.SettledFiring:
        def settle(tx: Tx) -> tuple[str, schema.SettledFiring]:
            firing = tx.routines.firing_to_change(outcome.id)
            assert firing
            applied, ran = tx.routines.get(firing.routine), tx.records.find(firing.id) is not None
            if firing.state == "queued":
                firing.skip(outcome.ending.reason)
            elif firing.state == "admitted":
                firing.state, firing.ending = "ended", outcome.ending
                firing.note = f"{firing.note} {outcome.note}".strip()
                if applied:
                    firing.paused_it = count(applied, firing.trigger, outcome.ending)
                    tx.routines.put(applied)
            tx.routines.save(firing)
            digest = bool(ran and applied and applied.routine.digest)
            has_news = firing.paused_it or not (ran or outcome.ending.status == "cancelled")
            return firing.routine, schema.SettledFiring(digest=digest, has_news=has_news)

        routine, settled = await self._store.write_under(None, settle)
        await self._dispatcher.move_on(routine)
        return settled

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


def _decide(tx: Tx, arrival: schema.Arrival, workflow_id: str) -> tuple[schema.Firing, Turn | None]:
    """Decide in one transaction, so that simultaneous firings see each other."""
    name, now = arrival.routine, datetime.now(UTC)
    applied = tx.routines.get(name)
    timing = applied and applied.timing
    run_id = arrival.id or firing_id(name, f"due {timing.key(arrival.due) if timing else arrival.due}")
    firing = tx.routines.firing(run_id) or schema.Firing(
        id=run_id, routine=name, trigger=Trigger(source="schedule"), at=arrival.due, workflow=workflow_id
    )
    if firing.state == "queued" and (turn := admit(applied, firing, tx.routines.queue(name, now), now)):
        return firing, turn
    if not firing.execution:
        firing.execution = arrival.execution
        firing.work = work_key(applied, firing.trigger) if applied else ""
        tx.routines.save(firing)
    return firing, None
