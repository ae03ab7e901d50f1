"""What Temporal knows of a run and the store does not: how its workflow stands, and who controlled it.

A control's sender is the identity that it gave Temporal, which nothing checks.
"""

import contextlib
from collections.abc import AsyncIterator
from datetime import timedelta

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import GetWorkflowExecutionHistoryReverseRequest
from temporalio.client import Client, WorkflowExecutionDescription, WorkflowFailureError
from temporalio.client import WorkflowExecutionStatus as Status
from temporalio.client import WorkflowHistoryEventFilterType as Filter
from temporalio.service import RPCError, RPCStatusCode

from loopwright.adapters.temporal.descriptions import UNRECORDED, Execution, problem_at
from loopwright.domain.common.text import one_line
from loopwright.domain.runs.context import LAST_SNAPSHOT, RESET, Snapshot
from loopwright.domain.runs.control import Delivery
from loopwright.domain.runs.status import Ending

_RPC_TIMEOUT = timedelta(seconds=2)
_MOST_PAGES = 10
_LOST = Ending(
    status="error", reason="Temporal no longer has its workflow: it was deleted, or lost with its data."
)
_ENDINGS = {
    Status.CANCELED: Ending(status="cancelled", reason="Its workflow was cancelled in Temporal."),
    Status.TIMED_OUT: Ending(status="timed_out", reason="It reached the workflow timeout set in Temporal."),
}


async def describe(client: Client, workflow_id: str, first: str | None = None) -> Execution | None:
    """Describe the workflow that began as `first`, or else the newest. Return None if Temporal is away."""
    try:
        found = await client.get_workflow_handle(workflow_id).describe(rpc_timeout=_RPC_TIMEOUT)
        is_replaced = first not in (None, found.raw_info.first_run_id)
        if is_replaced:
            found = await client.get_workflow_handle(workflow_id, run_id=first).describe(
                rpc_timeout=_RPC_TIMEOUT
            )
        known = {"first": found.raw_info.first_run_id, "queue": found.task_queue}
        if found.raw_description.workflow_extended_info.HasField("last_reset_time"):
            return Execution(Ending(status="cancelled", reason=RESET), None, **known)
        if not is_replaced and found.status in (Status.RUNNING, Status.CONTINUED_AS_NEW):
            attempt = found.raw_description.pending_workflow_task.attempt
            return Execution(None, None, **known, problem=problem_at(attempt))
        snapshot = await found.memo_value(LAST_SNAPSHOT, None, type_hint=Snapshot)
        return Execution(await _ending(client, found), snapshot, **known)
    except RPCError as error:
        return Execution(_LOST) if error.status == RPCStatusCode.NOT_FOUND else None
    except KeyError:  # This client lacks the codec of the memo, so a worker must read it.
        return None


async def _ending(client: Client, found: WorkflowExecutionDescription) -> Ending:
    handle = client.get_workflow_handle(found.id, run_id=found.run_id)
    reason = UNRECORDED
    if found.status == Status.TERMINATED:
        async for event in handle.fetch_history_events(event_filter_type=Filter.CLOSE_EVENT):
            how = event.workflow_execution_terminated_event_attributes
            reason = f"It was terminated in Temporal ({one_line(how.reason or 'no reason given', 300)})."
    elif found.status == Status.FAILED:
        try:
            await handle.result(follow_runs=False, rpc_timeout=_RPC_TIMEOUT)
        except WorkflowFailureError as error:
            reason = f"Its workflow failed: {one_line(str(getattr(error.cause, 'message', error)), 700)}"
    return _ENDINGS.get(found.status or Status.COMPLETED) or Ending(status="error", reason=reason)


async def stop_children(client: Client, workflow_id: str, key: str) -> bool:
    """Cancel what is left of a root run's tree, which a reset leaves running. Tell whether any was."""
    found = False
    async for each in client.list_workflows("ExecutionStatus = 'Running'", rpc_timeout=_RPC_TIMEOUT):
        if each.id.startswith(f"{workflow_id}/") and f"@{key[:6]}" in each.id:
            found = True
            with contextlib.suppress(RPCError):  # It may have ended meanwhile.
                await client.get_workflow_handle(each.id).cancel(rpc_timeout=_RPC_TIMEOUT)
    return found


async def sender_of(client: Client, workflow_id: str, execution: str, delivery: Delivery) -> str:
    """Return the identity that a control's sender gave Temporal, or "" if it cannot be found."""
    with contextlib.suppress(RPCError):
        async for event in _newest_first(
            client, WorkflowExecution(workflow_id=workflow_id, run_id=execution)
        ):
            if (identity := _sender(event, delivery)) is not None:
                return one_line(identity, 100)
    return ""


def _sender(event: HistoryEvent, delivery: Delivery) -> str | None:
    if delivery.update:
        sent = event.workflow_execution_update_accepted_event_attributes.accepted_request.meta
        return sent.identity if sent.update_id == delivery.update else None
    if not delivery.before:
        is_cancel = event.HasField("workflow_execution_cancel_requested_event_attributes")
        return event.workflow_execution_cancel_requested_event_attributes.identity if is_cancel else None
    signal = event.workflow_execution_signaled_event_attributes
    return (
        signal.identity if signal.signal_name == delivery.name and event.event_id < delivery.before else None
    )


async def _newest_first(client: Client, execution: WorkflowExecution) -> AsyncIterator[HistoryEvent]:
    request = GetWorkflowExecutionHistoryReverseRequest(
        namespace=client.namespace, execution=execution, maximum_page_size=100
    )
    for _ in range(_MOST_PAGES):
        page = await client.workflow_service.get_workflow_execution_history_reverse(
            request, timeout=_RPC_TIMEOUT
        )
        for event in page.history.events:
            yield event
        if not page.next_page_token:
            return
        request.next_page_token = page.next_page_token
