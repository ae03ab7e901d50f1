"""What Temporal's UI shows of the stored histories."""

import json
import re

import pytest
from harness import history_bytes
from stored import HISTORIES, histories_in
from temporalio.api.enums.v1 import EventType

SUMMARISED = {
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED,
    EventType.EVENT_TYPE_START_CHILD_WORKFLOW_EXECUTION_INITIATED,
    EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED,
    EventType.EVENT_TYPE_TIMER_STARTED,
}


@pytest.mark.parametrize("path", HISTORIES, ids=lambda path: path.name)
def test_everything_in_a_stored_history_has_a_summary_that_fits_and_no_local_path(path):
    histories = histories_in(path)
    events = [event for history in histories for event in history.events if event.event_type in SUMMARISED]
    assert events
    local = rb"(?<!/recorded)/(tmp|root|Users|home(?!/user\b))/"  # but for the recording's stand-ins
    assert not any(re.search(local, history_bytes(history)) for history in histories)
    for event in events:
        if not event.workflow_execution_started_event_attributes.continued_execution_run_id:  # the SDK cannot
            summary = event.user_metadata.summary
            assert 0 < summary.ByteSize() <= 400, event
            assert not re.fullmatch(r"(\w+-)+\w+|", json.loads(summary.data)), "a slug, or nothing"
