"""Keeps routines' schedules in Temporal, and starts, wakes and looks up their firings' workflows."""

import contextlib
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from temporalio import client as temporal
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from loopwright.domain.common.errors import LoopwrightError, Unavailable
from loopwright.domain.common.markdown import workflow_summary
from loopwright.domain.runs.context import TASK_TIMEOUT
from loopwright.features.routines.schema.definitions import AppliedRoutine
from loopwright.features.routines.schema.firings import ROUTINE_WORKFLOW, WAKE, Firing, FiringInput
from loopwright.features.routines.schema.timing import Calendar, Timing

MISSING = "missing"
_TIMEOUT, _SHORT_TIMEOUT = timedelta(seconds=15), timedelta(seconds=3)


class Schedules:
    def __init__(self, client: temporal.Client, task_queue: str) -> None:
        self._client, self._queue = client, task_queue

    async def put(self, applied: AppliedRoutine) -> None:
        """Make the schedule match the routine."""
        if not (timing := applied.timing):
            return await self.remove(applied.name)
        name = _schedule_id(applied.name)
        schedule = temporal.Schedule(
            action=temporal.ScheduleActionStartWorkflow(
                ROUTINE_WORKFLOW,
                FiringInput(routine=applied.name),
                id=name,
                task_queue=self._queue,
                task_timeout=TASK_TIMEOUT,
                static_summary=workflow_summary(f"routine {applied.name}, on its schedule"),
            ),
            spec=_spec(timing),
            # The workflow handles overlap, since Temporal cannot tell a busy run from a waiting one.
            policy=temporal.SchedulePolicy(
                overlap=temporal.ScheduleOverlapPolicy.ALLOW_ALL,
                catchup_window=timing.catch_up(datetime.now(UTC)),
            ),
            state=temporal.ScheduleState(paused=applied.paused, note=applied.why_paused),
        )

        def replace(found: temporal.ScheduleUpdateInput) -> temporal.ScheduleUpdate:
            if not self._is_ours(found.description):
                raise LoopwrightError(
                    f"Temporal's schedule {name} belongs to another task queue. Name the routine otherwise, "
                    f"or run `temporal schedule delete --schedule-id {name}` if nobody needs that one."
                )
            return temporal.ScheduleUpdate(schedule)

        with _explained():
            try:
                await self._client.create_schedule(name, schedule, rpc_timeout=_TIMEOUT)
            except temporal.ScheduleAlreadyRunningError:
                await self._client.get_schedule_handle(name).update(replace, rpc_timeout=_TIMEOUT)
        return None

    async def remove(self, name: str) -> None:
        handle = self._client.get_schedule_handle(_schedule_id(name))
        with _explained(), _unless_gone():
            if self._is_ours(await handle.describe(rpc_timeout=_TIMEOUT)):
                await handle.delete(rpc_timeout=_TIMEOUT)

    async def fire(self, firing: Firing) -> None:
        with _explained(), contextlib.suppress(WorkflowAlreadyStartedError):
            await self._client.start_workflow(
                ROUTINE_WORKFLOW,
                FiringInput(routine=firing.routine, id=firing.id),
                id=firing.workflow_id,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                task_queue=self._queue,
                task_timeout=TASK_TIMEOUT,
                static_summary=workflow_summary(f"routine {firing.routine}, fired by an event or by hand"),
                rpc_timeout=_TIMEOUT,
            )

    async def wake(self, firing: Firing) -> None:
        with _explained(), _unless_gone():
            handle = self._client.get_workflow_handle(firing.workflow_id)
            await handle.signal(WAKE, rpc_timeout=_SHORT_TIMEOUT)

    async def closed_as(self, workflow_id: str) -> str | None:
        """Return Temporal's word for how the workflow closed, or `MISSING`. None means that it is open."""
        with _explained(), _unless_gone():
            found = await self._client.get_workflow_handle(workflow_id).describe(rpc_timeout=_SHORT_TIMEOUT)
            return found.status.name.lower() if found.status and found.close_time else None
        return MISSING

    def _is_ours(self, found: temporal.ScheduleDescription) -> bool:
        """A schedule's id is unique in its namespace, which other stores may share."""
        action = found.schedule.action
        return isinstance(action, temporal.ScheduleActionStartWorkflow) and action.task_queue == self._queue


def _schedule_id(name: str) -> str:
    return f"routine-{name}"


def _spec(timing: Timing) -> temporal.ScheduleSpec:
    if timing.every:
        return temporal.ScheduleSpec(intervals=[temporal.ScheduleIntervalSpec(timing.every)])
    calendars = [_calendar(calendar) for calendar in timing.calendars()]
    return temporal.ScheduleSpec(calendars=calendars, time_zone_name=timing.zone.key)


def _calendar(calendar: Calendar) -> temporal.ScheduleCalendarSpec:
    return temporal.ScheduleCalendarSpec(
        minute=_ranges(calendar.minutes),
        hour=_ranges(calendar.hours),
        day_of_month=_ranges(calendar.days),
        month=_ranges(calendar.months),
        day_of_week=_ranges(calendar.weekdays),
    )


def _ranges(values: list[int]) -> list[temporal.ScheduleRange]:
    """Join consecutive values into one range, which Temporal's UI shows more briefly."""
    if values[-1] - values[0] + 1 == len(values):
        return [temporal.ScheduleRange(values[0], values[-1])]
    return [temporal.ScheduleRange(value) for value in values]


@contextlib.contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        raise Unavailable(f"Temporal said: {error}. Try again, or `loopwright doctor`.") from None
