"""Opens, records and closes a run, and sends its notices."""

import asyncio
import contextlib
import logging
from datetime import UTC, datetime

from temporalio import activity

from loopwright.activities.runtime.defining import implements
from loopwright.activities.runtime.dependencies import SharedAdapters
from loopwright.activities.runtime.effects import Effects, Recorder
from loopwright.activities.runtime.hosts import assign_host
from loopwright.activities.runtime.spec_builder import SpecBuilder
from loopwright.activities.runtime.workspaces import summarise_work
from loopwright.adapters.host.notifier import Notifier
from loopwright.adapters.store.database import Store, Tx
from loopwright.adapters.temporal.connecting import SearchAttributes
from loopwright.adapters.temporal.executions import sender_of
from loopwright.domain.common.base import Record, format_duration
from loopwright.domain.common.errors import LoopwrightError, TimedOut
from loopwright.domain.common.secrets import mask
from loopwright.domain.llm.models import to_dollars
from loopwright.domain.runs import schema
from loopwright.domain.runs.context import KIND, Run, RunContext, Snapshot, SnapshotReceipt, run_key
from loopwright.domain.runs.control import Control, Delivery, NewEvent
from loopwright.domain.runs.outages import with_outage
from loopwright.domain.runs.payloads import as_result
from loopwright.domain.runs.requests import AnyRequest, GoalRequest
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import RunStatus, UiSummary, announcement

_LEAST_TIME_TO_OPEN = 30.0

logger = logging.getLogger(__name__)


class RunActivities:
    def __init__(self, shared: SharedAdapters, specs: SpecBuilder) -> None:
        self._store, self._host, self._mirrors = shared.store, shared.host, shared.mirrors
        self._temporal, self._specs, self._progress = shared.temporal, specs, shared.worktrees.progress
        self._attributes = SearchAttributes(shared.temporal)

    @implements(schema.OPEN_RUN)
    async def open_run(self, opening: schema.OpenRunInput) -> RunContext:
        """Derive the run's key, build and store its spec, and assign its host."""
        request = opening.request
        child = request if isinstance(request, schema.ChildInput) else None
        key = child.key if child else run_key(opening.execution)
        if await self._store.has_begun(key):
            spec = await self._store.spec(key)
        elif isinstance(request, schema.ChildInput):
            spec = await self._specs.pin_child(request)
        else:
            await self._store.create_unpinned(opening.id, opening.execution, request)
            spec = await self._pin_in_time(key, request)
        run = Run(
            key=key,
            id=opening.id,
            root_key=child.parent.root_key if child else key,
            root_id=child.parent.root_id if child else opening.id,
            queue="",
            base=spec.base,
            history_events=spec.options.history_events,
            maker=spec.options.maker if spec.maker else "",
        )
        phase = child.ticket.phase if child else ""

        def create(tx: Tx) -> bool:
            """Return whether this gave the agents their limits. A late attempt must not undo a control."""
            had_begun = tx.records.has_begun(key)
            run.queue = assign_host(tx, key, spec, child.parent if child else None, self._host.queue)
            tx.records.create(run, opening.execution, spec, phase)
            if is_new_root := run.is_root and not had_begun and tx.records.has_begun(key):
                tx.controls.put(key, Control.at_first(spec.options.limits), [])
            return is_new_root

        limits_are_stored = await self._store.write_in(run.root_key, create)
        if spec.request.kind == "verify":  # It makes no commit of its own.
            await summarise_work(self._store, self._mirrors, run, spec, spec.start)
        elif spec.adds_to:
            as_found = run.model_copy(update={"base": spec.start_base or spec.base})
            await summarise_work(self._store, self._mirrors, as_found, spec, spec.start)
        commits = {spec.base, spec.start}
        trees = {commit: await self._mirrors.tree(spec.site.mirror, commit) for commit in commits}
        context = spec.opened(run, trees)
        context.limits_are_stored, context.joins_steps = limits_are_stored, True
        context.needs_a_maker = phase == schema.CONFLICTS or bool(spec.merges)
        context.learn = context.learn and run.is_root  # Memory is written once for the whole tree.
        if run.is_root and await self._attributes.are_known():
            context.labels = {KIND: context.kind} if self._host.hides_labels else spec.labels()
        logger.info("Opened a run (%s) on %s", context.kind, spec.base[:12])
        return context

    async def _pin_in_time(self, key: str, request: AnyRequest) -> Spec:
        seconds = max(request.time_limit, _LEAST_TIME_TO_OPEN)
        with contextlib.suppress(TimeoutError):
            async with self._progress.showing(key, request.repo, kind="repository") as shown:
                shown.begin("running")  # The first mirror of a large repository takes a while.
                return await asyncio.wait_for(self._specs.pin(key, request), seconds)
        raise TimedOut(f"Reading {mask(request.repo)} had not finished after {format_duration(seconds)}.")

    @implements(schema.REFUSE_START)
    async def refuse_start(self, refused: schema.RefusedStart) -> RunStatus:
        key, ending = run_key(refused.execution), refused.ending
        cancel = NewEvent(
            kind="control", text="Cancelled", at=datetime.now(UTC), delivery=Delivery(name="cancel")
        )
        events = [cancel] if ending.status == "cancelled" else []
        await self._name_senders(events)

        def end(tx: Tx) -> RunStatus:
            request = GoalRequest(goal=refused.goal, repo=refused.repo)
            tx.records.create_unpinned(refused.id, refused.execution, request)
            if ending.status != "error":
                ending.reason = with_outage(ending.reason, tx.records.retrying(key))
            if tx.records.force_ending(key, ending) and events:
                tx.records.add_event(key, cancel)
            return as_result(tx.records.status(key))

        logger.info("Did not start (%s)", refused.ending.status)
        return await self._store.write(end)

    @implements(schema.RECORD)
    async def record(self, snapshot: Snapshot) -> SnapshotReceipt:
        def save(tx: Tx) -> SnapshotReceipt:
            tx.records.save(snapshot)
            spent = to_dollars(tx.ledger.account(snapshot.run).spent)
            root = tx.controls.get(snapshot.root)
            budget, summary = to_dollars(root.budget), None
            if snapshot.run != snapshot.root and (allowance := tx.records.spec(snapshot.run).allowance):
                budget = allowance.of(budget)
            if snapshot.wants_glance:
                status = tx.records.status(snapshot.run)
                summary = UiSummary.of(status, snapshot.evidence, snapshot.run == snapshot.root)
            return SnapshotReceipt(
                cost_usd=spent,
                asleep=tx.heartbeats.asleep(*snapshot.worked),
                budget=budget,
                more_iterations=root.more_iterations,
                glance=summary,
                retrying=tx.records.retrying(snapshot.root),
            )

        await self._name_senders(snapshot.events)
        return await self._store.write_in(snapshot.root, save)

    @implements(schema.CLOSE_RUN)
    async def close_run(self, snapshot: Snapshot) -> RunStatus:
        def save(tx: Tx) -> RunStatus:
            tx.records.save(snapshot)
            # A parent reads the rest from the store, so that its history holds no answers.
            return as_result(tx.records.status(snapshot.run)) if snapshot.control else snapshot.status

        await self._name_senders(snapshot.events)
        status = await self._store.write_in(snapshot.root, save)
        await self._unseal(snapshot.run)
        why = f": {status.reason}" if status.status == "error" else ""  # Other reasons quote the work.
        logger.info("Ended as %s, for $%.4f%s", status.status, status.cost_usd, why)
        return status

    async def _name_senders(self, events: list[NewEvent]) -> None:
        """Add who sent each control to its event. A workflow is not told, but its history has it."""
        info = activity.info()
        for event in events:
            if event.delivery and info.workflow_id and info.workflow_run_id:
                who = await sender_of(self._temporal, info.workflow_id, info.workflow_run_id, event.delivery)
                event.text = f"{event.text} (by {who})" if who else event.text

    async def _unseal(self, run: str) -> None:
        """Remove the mirror of a stranger's run. If that fails, `gc` does it later."""
        if await self._store.is_strangers(run):
            with contextlib.suppress(LoopwrightError, OSError):
                site = (await self._store.spec(run)).site
                if site.stranger_run == run:
                    await asyncio.to_thread(self._mirrors.unseal, site.repo, site.mirror)


class NoticeActivities:
    def __init__(self, store: Store, effects: Effects, notifier: Notifier) -> None:
        self._store, self._effects, self._notifier = store, effects, notifier

    @implements(schema.NOTIFY)
    async def notify(self, notice: schema.NotifyInput) -> None:
        """Send a notice. A failure is only a warning on the run."""

        async def job(_interrupted: bool) -> Recorder[Record]:
            spec = await self._store.spec(notice.run)
            status = await self._store.status(notice.run)
            try:
                news = announcement(status)
                problems = await self._notifier.send(*news, spec.options.backoff) if news else []
            except Exception as error:
                logger.exception("Could not notify")
                problems = [f"Could not notify ({type(error).__name__}); see the worker's log."]

            def record(tx: Tx) -> Record:
                for problem in problems:
                    tx.records.note(notice.run, "warning", problem)
                return Record()

            return record

        await self._effects.once(f"{notice.run}/notice/{notice.revision}", notice.run, Record, job)
