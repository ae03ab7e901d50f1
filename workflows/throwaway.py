"""A worktree that lasts for one block."""

import contextlib
from collections.abc import AsyncIterator

from temporalio.exceptions import ActivityError

from loopwright.activities.workspaces import Workspaces
from loopwright.domain.runs import Run
from loopwright.domain.sandbox import Workspace
from loopwright.workflows.calls import call


@contextlib.asynccontextmanager
async def throwaway(run: Run, name: str, commit: str) -> AsyncIterator[Workspace]:
    workspace = run.workspace(name, commit)
    try:
        yield workspace
    finally:
        with contextlib.suppress(ActivityError):  # a folder left behind changes no result
            await call(Workspaces.release, workspace, "remove the worktree", workspace.queue, cleanup=True)
