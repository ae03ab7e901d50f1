"""Learns from the corrections that come after a run has ended, such as edits before a merge."""

import contextlib
import os

from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from loopwright.activities.runtime.dependencies import SharedAdapters
from loopwright.adapters.llm.credentials import has_credentials
from loopwright.adapters.store.corrections import undistilled
from loopwright.domain.common.errors import Unavailable
from loopwright.domain.common.text import digest
from loopwright.domain.runs.context import TASK_TIMEOUT
from loopwright.features.memory.io.corrections import Corrections
from loopwright.features.memory.schema.distill import DistillRequest

_GOAL = "Learn from the owner's corrections"
_BUDGET = 1.0


async def learn_from_corrections(shared: SharedAdapters) -> None:
    """Start one run for each repository that has any. Its id comes from them, so it is bought once."""
    await Corrections(shared.store, shared.settings.home, shared.secrets).from_fates()
    if not has_credentials(shared.settings, os.environ):
        return
    found = await shared.store.read(undistilled)
    for repo in dict.fromkeys(repo for repo, _, _ in found):
        run_id = f"learn-{digest(*((key, each.name) for of, key, each in found if of == repo), length=8)}"
        if not await shared.store.find_run(run_id):
            await _start(
                shared, run_id, DistillRequest(goal=_GOAL, job="corrections", repo=repo, budget=_BUDGET)
            )


async def _start(shared: SharedAdapters, run_id: str, request: DistillRequest) -> None:
    try:
        with contextlib.suppress(WorkflowAlreadyStartedError):
            await shared.temporal.start_workflow(
                request.workflow,
                request,
                id=run_id,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                task_queue=shared.task_queue,
                task_timeout=TASK_TIMEOUT,
                static_summary=_GOAL,
            )
    except RPCError as error:
        raise Unavailable(f"Temporal said: {error}") from None
