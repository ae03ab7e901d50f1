"""The harness's own work in worktrees. These run on the host that holds them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from loopwright.activities.effects import Effects
from loopwright.activities.support import durable
from loopwright.domain.errors import LoopwrightError
from loopwright.domain.runs import Checkpoint
from loopwright.domain.sandbox import Workspace
from loopwright.domain.steps import Changes, SaveWork
from loopwright.domain.text import clip, one_line, slug

if TYPE_CHECKING:
    from loopwright.adapters.git.mirror import Mirrors
    from loopwright.adapters.git.worktrees import Worktrees
    from loopwright.adapters.store.database import Store

_LONGEST_DIFF = 8_000_000


class Workspaces:
    def __init__(self, store: Store, effects: Effects, mirrors: Mirrors, worktrees: Worktrees) -> None:
        self._store, self._effects, self._mirrors, self._worktrees = store, effects, mirrors, worktrees

    @durable
    async def save_work(self, request: SaveWork) -> Checkpoint:
        """Commit the worktree, and put the commit on the run's branch in the user's repository."""
        run, spec = request.run, await self._store.spec(request.run.key)
        await self._effects.stop(request.workspace.key)
        message = f"{one_line(spec.goal, 72)}\n\nloopwright run {one_line(run.id)}, {request.label}"
        commit = await self._worktrees.commit(spec.site, request.workspace, message)
        work = Checkpoint(commit=commit, tree=await self._mirrors.tree(spec.site.repo, commit))
        if commit != run.base:
            work.branch = await self._mirrors.publish(spec.site.repo, commit, slug(run.id), run.key)
        return work

    @durable
    async def read_changes(self, workspace: Workspace) -> Changes:
        spec = await self._store.spec(workspace.run)
        between = (spec.site.repo, spec.base, workspace.commit)
        diff = clip(await self._mirrors.diff(*between), _LONGEST_DIFF)
        files = await self._mirrors.diff(*between, stat=True)
        return await self._store.write(lambda tx: Changes(files=tx.blobs.put(files), diff=tx.blobs.put(diff)))

    @durable
    async def release(self, workspace: Workspace) -> None:
        await self._effects.stop(workspace.key)
        try:
            await self._worktrees.remove(workspace)
        except OSError as error:
            raise LoopwrightError(f"Could not remove the worktree {workspace.key}: {error}") from None
