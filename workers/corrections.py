"""Learns from the corrections that come after a run has ended, such as edits before a merge."""

import os

from loopwright.activities.runtime.dependencies import SharedAdapters
from loopwright.adapters.llm.credentials import has_credentials
from loopwright.adapters.store.corrections import undistilled
from loopwright.adapters.temporal.workflows import Workflows
from loopwright.domain.common.text import digest
from loopwright.features.memory.io.corrections import Corrections
from loopwright.features.memory.schema.distill import DistillRequest

_GOAL = "Learn from the owner's corrections"
_BUDGET = 1.0


async def learn_from_corrections(shared: SharedAdapters) -> None:
    """Start one run for each repository that has any. Its id comes from them, so it is bought once."""
    await Corrections(shared.store, shared.settings.home, shared.secrets).from_fates()
    if not has_credentials(shared.settings, os.environ):
        return
    found, workflows = await shared.store.read(undistilled), Workflows(shared.temporal, shared.task_queue)
    for repo in dict.fromkeys(repo for repo, _, _ in found):
        run_id = f"learn-{digest(*((key, each.name) for of, key, each in found if of == repo), length=8)}"
        if not await shared.store.find_run(run_id):
            request = DistillRequest(goal=_GOAL, job="corrections", repo=repo, budget=_BUDGET)
            await workflows.start(request.workflow, request, run_id, _GOAL)
