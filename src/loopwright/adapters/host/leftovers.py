"""The worktrees that ended runs left behind. One is removed only once its work is saved."""

import asyncio

from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.host.finishing import Finisher
from loopwright.adapters.host.machine import Host
from loopwright.adapters.store.database import Store
from loopwright.domain.common.errors import LoopwrightError, PartlySaved
from loopwright.domain.runs.context import WORK
from loopwright.domain.workspace.environment import Workspace


async def reclaim(
    store: Store,
    host: Host,
    mirrors: Mirrors,
    worktrees: Worktrees,
    name: str,
    dry_run: bool = False,
    *,
    whole_only: bool = False,
) -> str:
    """Put the unsaved work in the worktree folder `name` on its run's branch, and remove the folder.

    Return a sentence on what was done. Raise LoopwrightError, and keep the folder, if its run is unknown
    or live, or if the work cannot be saved. With `whole_only`, do so too if the commit leaves files out.
    """
    key, _, purpose = name.partition("-")
    if not await store.has_run(key):
        raise LoopwrightError("No run of this home owns it. Look inside, and delete it yourself.")
    if not (status := await store.status(key)).ended:
        raise LoopwrightError(f"{status.id} is {status.status}.")
    spec = await store.spec(key)
    if spec.site.url:
        spec = await asyncio.to_thread(host.localise, spec)
    # The run's branch holds newer work than a worktree that it left behind when it moved.
    placed = await store.placement(key)
    left = placed and placed.epoch and not worktrees.has_arrived(key, placed.epoch)
    workspace = Workspace(key=name, run=key, queue="", commit=status.commit or spec.start)
    holds_work = purpose == WORK and not (left or spec.site.sealed) and worktrees.exists(workspace)
    if dry_run:
        plan = "; its work would be put on its branch first." if holds_work and spec.publishes else "."
        return f"{status.id} has ended{plan}"
    saved = ""
    finisher = Finisher(store, mirrors, key, spec)
    message = finisher.draft_message(status.id, "the work that was left when the run ended")
    commit = await worktrees.commit(spec.site, workspace, message) if holds_work else spec.base
    is_saved = await finisher.is_result(commit, status) and (status.branch or status.discarded)
    if commit != spec.base and not is_saved and (branch := await finisher.finish_ended(commit)):
        saved = f"; its work is on {branch}"
    state = worktrees.state(workspace) if holds_work else None
    if state and state.copied:
        saved += f"; what git left out of it is in {worktrees.copies_folder(workspace)}"
    if whole_only and state and (state.left_out or state.withheld):
        if not worktrees.filled_by(key):
            raise PartlySaved(f"{status.id} has ended{saved}, but for large files or likely secrets.")
        # Keeping them would hold up every other run until a person came.
        await store.note(
            key, "warning", "It had filled the disk, so the files that its commit left out are deleted."
        )
    await worktrees.remove(workspace)
    return f"{status.id} has ended{saved}."
