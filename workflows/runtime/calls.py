"""Starts activities and child workflows, with one policy for retries and cancellation.

An activity that meets an outage raises `Unavailable`, and its workflow tries again, ever more seldom.
Temporal's own retries would not do, because only the workflow knows the deadline and sees a cancel.

An activity that needs a worktree goes to its host's task queue. If it times out there, the workflow asks
where the run is, which moves the run if its host has been silent for too long.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from datetime import datetime, timedelta
from typing import Any, TypeVar, cast

from pydantic import ValidationError
from temporalio import exceptions, workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, ChildWorkflowError, FailureError

from loopwright.domain.common.base import Record
from loopwright.domain.common.errors import Moved, Unavailable
from loopwright.domain.common.markdown import step_summary, workflow_summary
from loopwright.domain.common.names import Activity
from loopwright.domain.runs.context import TASK_TIMEOUT, Run
from loopwright.domain.runs.hosts import HostRoute, silent_host
from loopwright.domain.runs.outages import pause_before_retry
from loopwright.domain.runs.schema import FIND_HOST, RELEASE
from loopwright.domain.workspace.environment import Workspace
from loopwright.workflows.runtime.timers import wait_until

A = TypeVar("A")
R = TypeVar("R")

INPUT_ERRORS = [ValidationError, TypeError]
"""These fail a workflow whose input is malformed. By default Temporal would retry it for ever."""

_MOVES = "hosts"
_FIRST_TIMEOUT, _LONGEST_TIMEOUT = 10.0, 600.0
_ONLY_HOSTS_PATIENCE = 30.0

# Temporal terminates a workflow at 51,200 events or 50 MiB. These limits leave room to end cleanly.
_MOST_EVENTS, _MOST_BYTES = 48_000, 48_000_000
_RETRY = RetryPolicy(initial_interval=timedelta(seconds=0.25), maximum_interval=timedelta(seconds=2))


class BoundedWorkflow:
    """A workflow that waits out an outage only until its deadline. Any other waits until it is cancelled."""

    gave_up_on = ""
    """The cause of the outage that it stopped waiting for. Its remaining steps get one try each."""

    def deadline(self) -> datetime | None:
        return None


async def call(
    activity: Activity[A, R], argument: A, summary: str, queue: str | None = None, cleanup: bool = False
) -> R:
    """Run an activity on the shared queue or a host's. A cancel does not interrupt a `cleanup`.

    If a remote or the store is away, try again until the workflow is cancelled or past its deadline.
    """
    began = None
    while True:
        try:
            if not queue:
                return await _activity(activity, argument, summary, cleanup)
            return await _on_host(activity, argument, summary, HostRoute.read(queue), cleanup)
        except FailureError as error:
            if failure_type(error) != Unavailable.failure_type:
                raise
            if not (pause := _pause_before_retry(began := began or workflow.now())):
                _caller().gave_up_on = cause_of(error)
                raise
        await wait_until(is_cancelled, pause, "wait out an outage")


async def _on_host(activity: Activity[A, R], argument: A, summary: str, route: HostRoute, cleanup: bool) -> R:
    """Run an activity on the run's host. While that is away, wait for it, or for the run to move."""
    patience = route.patience or _ONLY_HOSTS_PATIENCE
    timeout, began = min(patience, _FIRST_TIMEOUT) if route.placement else patience, workflow.now()
    while True:
        host = _moves().get(route.placement, route.queue)
        try:
            return await _activity(
                activity,
                argument,
                summary,
                cleanup,
                task_queue=host,
                activity_id=f"{route.placement}/{workflow.uuid4().hex[:8]}" if route.placement else None,
                schedule_to_start_timeout=timedelta(seconds=timeout),
            )
        except ActivityError as error:
            if not _host_is_away(error.cause):
                raise
            is_late = isinstance(error.cause, exceptions.TimeoutError) and not _pause_before_retry(began)
            if is_late and workflow.patched("give-up-on-a-silent-host"):
                _caller().gave_up_on = silent_host(host)
                raise ApplicationError(silent_host(host), type=Unavailable.failure_type) from None
        if route.placement:
            found = await call(FIND_HOST, route, "find the run's host", cleanup=cleanup)
            if found != _moves().get(route.placement, route.queue):
                workflow.upsert_memo({_MOVES: _moves() | {route.placement: found}})
        # Check often until twice `host_timeout` has passed, then seldom: an outage may last for days.
        if (workflow.now() - began).total_seconds() >= 2 * patience:
            timeout = min(2 * timeout, _LONGEST_TIMEOUT)


async def _activity(activity: Activity[A, R], argument: A, summary: str, cleanup: bool, **where: Any) -> R:
    handle = workflow.start_activity(
        activity.name,
        argument,
        result_type=activity.result_type,
        summary=step_summary(summary),
        start_to_close_timeout=timedelta(days=365),  # Its own limit and the run's deadline bound it.
        heartbeat_timeout=timedelta(seconds=5),
        retry_policy=_RETRY,
        cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        **where,
    )
    return cast(R, await _await_end(handle, interrupt=not cleanup))


def failure_type(error: BaseException) -> str | None:
    """Return the `failure_type` of the `LoopwrightError` that failed an activity."""
    cause = error.cause if isinstance(error, ActivityError) else error
    return cause.type if isinstance(cause, ApplicationError) else None


def is_cancelled() -> bool:
    return workflow.cancellation_reason() is not None


def _pause_before_retry(began: datetime) -> float | None:
    caller = _caller()
    if is_cancelled() or caller.gave_up_on:
        return None
    return pause_before_retry(began, workflow.now(), caller.deadline())


def _caller() -> BoundedWorkflow:
    caller = workflow.instance()
    return caller if isinstance(caller, BoundedWorkflow) else BoundedWorkflow()


def _host_is_away(cause: BaseException | None) -> bool:
    if isinstance(cause, ApplicationError):
        return cause.type == Moved.failure_type
    return isinstance(cause, exceptions.TimeoutError)


def _moves() -> dict[str, str]:
    """Return each moved run's host. The memo outlasts continuing as new, and is passed to children."""
    return cast(dict[str, str], workflow.memo_value(_MOVES, {}))


async def child(
    workflow_type: str, argument: Record, result_type: type[R], run: Run, name: str, summary: str
) -> R:
    """Run a child workflow to its end. `name` must be unique within the run."""
    started = workflow.execute_child_workflow(
        workflow_type,
        argument,
        result_type=result_type,
        id=child_id(run, name),
        static_summary=workflow_summary(summary),
        memo={_MOVES: moves} if (moves := _moves()) else None,
        task_timeout=TASK_TIMEOUT,
        parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
    )
    return cast(R, await _await_end(asyncio.ensure_future(started)))


def child_id(run: Run, name: str) -> str:
    return f"{run.id}/{name}" + (f"@{run.key[:6]}" if run.is_root else "")


async def together(works: Iterable[Coroutine[Any, Any, R]]) -> list[R]:
    """Run the coroutines at once. If one fails or the caller is cancelled, stop and await the rest."""
    tasks = [asyncio.create_task(work) for work in works]
    try:
        if tasks:
            done, _ = await workflow.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
            for task in done:
                task.result()
        return [task.result() for task in tasks]
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise


@contextlib.asynccontextmanager
async def beside(work: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Run the coroutine beside the block, and await it at the end. If the block fails, stop it first."""
    task = asyncio.create_task(work)
    try:
        yield
        await task
    except BaseException:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        work.close()  # The task may have been cancelled before it began.
        raise


def history_is_long(run: Run) -> bool:
    info = workflow.info()
    return info.get_current_history_length() > run.history_events or info.is_continue_as_new_suggested()


def history_is_full() -> bool:
    info = workflow.info()
    return info.get_current_history_length() > _MOST_EVENTS or info.get_current_history_size() > _MOST_BYTES


def cause_of(error: BaseException) -> str:
    """Return the original message of a failure, from under Temporal's wrappers."""
    while error.__cause__ and not isinstance(error, ApplicationError):
        if isinstance(error, ChildWorkflowError) and isinstance(error.cause, exceptions.TerminatedError):
            return f"The workflow {error.workflow_id} was terminated in Temporal."
        if isinstance(error, ChildWorkflowError) and isinstance(error.cause, exceptions.CancelledError):
            return f"The workflow {error.workflow_id} was cancelled in Temporal."
        error = error.__cause__
    return error.message if isinstance(error, ApplicationError) else str(error) or type(error).__name__


async def _await_end(work: asyncio.Future[R], interrupt: bool = True) -> R:
    """Await the work and pass a cancel on. The SDK would forget the cancel if the work then succeeded."""
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        if interrupt:
            work.cancel()
        await asyncio.gather(work, return_exceptions=True)
        raise


@contextlib.asynccontextmanager
async def temporary_worktree(
    run: Run,
    name: str,
    commit: str,
    keep: Callable[[], bool] = lambda: False,
    is_released: Callable[[], bool] = lambda: False,
) -> AsyncIterator[Workspace]:
    """`is_released` tells whether a step of the block has removed the worktree already."""
    workspace = run.workspace(name, commit)
    try:
        yield workspace
    finally:
        if not (is_released() or (keep() and workflow.patched("keep-unsaved-worktrees"))):
            with contextlib.suppress(FailureError):  # A leftover folder changes no result.
                await call(RELEASE, workspace, "remove the worktree", workspace.queue, cleanup=True)
