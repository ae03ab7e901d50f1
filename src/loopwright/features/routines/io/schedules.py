"""Keeps routines' schedules in Temporal, and starts, wakes and looks up their firings' workflows."""

from datetime import UTC, datetime

from temporalio import client as temporal

from loopwright.adapters.temporal.workflows import SHORT_TIMEOUT, TIMEOUT, Workflows, explained, unless_gone
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.markdown import workflow_summary
from loopwright.domain.runs.context import TASK_TIMEOUT
from loopwright.features.routines.schema.definitions import AppliedRoutine
from loopwright.features.routines.schema.firings import ROUTINE_WORKFLOW, WAKE, Firing, FiringInput
from loopwright.features.routines.schema.timing import Calendar, Timing

MISSING = "missing"


class Schedules:
    def __init__(self, client: temporal.Client, task_queue: str) -> None:
        self._client, self._queue = client, task_queue
        self._workflows = Workflows(client, task_queue)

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

        with explained():
            try:
                await self._client.create_schedule(name, schedule, rpc_timeout=TIMEOUT)
            except temporal.ScheduleAlreadyRunningError:
                await self._client.get_schedule_handle(name).update(replace, rpc_timeout=TIMEOUT)
        return None

    async def remove(self, name: str) -> None:
        handle = self._client.get_schedule_handle(_schedule_id(name))
        with unless_gone():
            if self._is_ours(await handle.describe(rpc_timeout=TIMEOUT)):
                await handle.delete(rpc_timeout=TIMEOUT)

    async def fire(self, firing: Firing) -> None:
        request = FiringInput(routine=firing.routine, id=firing.id)
        summary = f"routine {firing.routine}, fired by an event or by hand"
        await self._workflows.start(ROUTINE_WORKFLOW, request, firing.workflow_id, summary)

    async def wake(self, firing: Firing) -> None:
        await self._workflows.signal(firing.workflow_id, WAKE)

    async def closed_as(self, workflow_id: str) -> str | None:
        """Return Temporal's word for how the workflow closed, or `MISSING`. None means that it is open."""
        with unless_gone():
            found = await self._client.get_workflow_handle(workflow_id).describe(rpc_timeout=SHORT_TIMEOUT)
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
