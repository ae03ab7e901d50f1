"""How a workflow stands, as far as that can be told without the SDK, which is slow to load."""

import contextlib
import json
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from typing import Any
from urllib.parse import quote, urlsplit

from loopwright.domain.runs.context import LAST_SNAPSHOT, Snapshot
from loopwright.domain.runs.status import Ending

UNRECORDED = "Its workflow has ended in Temporal, but the store never got its ending."
_STUCK_AFTER = 5
_ANSWERS_WITHIN = 1.0


@dataclass(frozen=True)
class Execution:
    """A workflow as Temporal describes it. Only an open one lacks an `ending`."""

    ending: Ending | None = None
    snapshot: Snapshot | None = None
    """The last state of a workflow that could not store it."""
    first: str = ""
    """The id of its first execution, or nothing if Temporal does not know the workflow."""
    queue: str = ""
    problem: str = ""
    """Why an open workflow gets no further."""


def problem_at(attempt: int) -> str:
    """Return why a workflow gets no further, given the attempt that its pending task is at."""
    if attempt < _STUCK_AFTER:
        return ""
    return (
        f"Its workflow has failed the same step {attempt - 1} times; the worker's log says why. "
        "`temporal workflow terminate` ends it, and its work is kept."
    )


def describe_plain(ui: str, namespace: str, workflow_id: str, first: str | None) -> Execution | None:
    """Ask the embedded server's HTTP API about a workflow that is running, or has completed as usual.

    Return None in any other case, and for any answer that is not understood, so that the SDK is asked.
    """
    path = f"/api/v1/namespaces/{namespace}/workflows/{quote(workflow_id, safe='')}"
    try:
        with contextlib.closing(HTTPConnection(urlsplit(ui).netloc, timeout=_ANSWERS_WITHIN)) as server:
            server.request("GET", path)
            return _plain(json.load(server.getresponse()), workflow_id, first)
    except (OSError, HTTPException, ValueError, KeyError, TypeError):
        return None


def _plain(answer: Any, workflow_id: str, first: str | None) -> Execution | None:
    info = answer["workflowExecutionInfo"]
    is_the_one = info["execution"]["workflowId"] == workflow_id and first in (None, info["firstRunId"])
    if not is_the_one or "lastResetTime" in answer["workflowExtendedInfo"]:
        return None
    known = {"first": info["firstRunId"], "queue": info["taskQueue"]}
    if info["status"] == "WORKFLOW_EXECUTION_STATUS_RUNNING":
        attempt = answer.get("pendingWorkflowTask", {}).get("attempt", 0)
        return Execution(None, None, **known, problem=problem_at(attempt))
    has_snapshot = LAST_SNAPSHOT in info.get("memo", {}).get("fields", {})
    if info["status"] == "WORKFLOW_EXECUTION_STATUS_COMPLETED" and not has_snapshot:
        return Execution(Ending(status="error", reason=UNRECORDED), None, **known)
    return None
