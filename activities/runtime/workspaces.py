"""The harness's own work in worktrees. These run on the host that holds them."""

from __future__ import annotations

import contextlib
import shlex
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from loopwright.activities.runtime.defining import durable
from loopwright.activities.runtime.effects import Effects, Recorder
from loopwright.domain.common.base import Ref
from loopwright.domain.common.decoding import decode
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import clip, one_line, slug
from loopwright.domain.runs.context import Checkpoint
from loopwright.domain.runs.schema import (
    AdoptInput,
    AdoptResult,
    CommandInput,
    CommandOutput,
    MergeInput,
    MergeResult,
    SaveWorkInput,
)
from loopwright.domain.runs.status import Event
from loopwright.domain.verify.schema import DiffRefs
from loopwright.domain.workspace.environment import Workspace
from loopwright.features.memory.logic.proposals import from_file_edit
from loopwright.features.memory.schema.distill import Proposal
from loopwright.features.memory.schema.entries import STATE

if TYPE_CHECKING:
    from loopwright.adapters.git.mirror import Mirrors
    from loopwright.adapters.git.worktrees import Worktrees
    from loopwright.adapters.store.database import Store, Tx

_LONGEST_DIFF = 8_000_000


class WorkspaceActivities:
    def __init__(self, store: Store, effects: Effects, mirrors: Mirrors, worktrees: Worktrees) -> None:
        self._store, self._effects, self._mirrors, self._worktrees = store, effects, mirrors, worktrees

    @durable
    async def save_work(self, request: SaveWorkInput) -> Checkpoint:
        """Commit the worktree, and put the commit on the run's branch in the user's repository."""
        run, spec = request.run, await self._store.spec(request.run.key)
        await self._effects.stop(request.workspace.key)
        message = f"{one_line(spec.goal, 72)}\n\nloopwright run {one_line(run.id)}, {request.label}"
        commit = await self._worktrees.commit(spec.site, request.workspace, message)
        work = Checkpoint(commit=commit, tree=await self._mirrors.tree(spec.site.mirror, commit))
        if commit != run.base and spec.publishes:
            work.branch = await self._mirrors.publish(spec.site.repo, commit, slug(run.id), run.key)
        whole = self._worktrees.with_memory(request.workspace) or work.tree
        edited, diff, others = await self._memory_edits(spec.site.mirror, work.tree, whole)

        def propose(tx: Tx) -> Ref | None:
            if others and diff != tx.proposals.patch(run.key):
                apply = f"loopwright diff {shlex.quote(run.id)} --memory | git apply"
                text = f"Edits to {one_line(', '.join(others))} are not on the branch. To take them: {apply}"
                tx.records.add_event(run.root_key, Event(kind="warning", text=text, at=datetime.now(UTC)))
            tx.proposals.put(run.key, "files", edited, diff)
            return tx.blobs.put(shown) if (shown := tx.proposals.shown(run.key)) else None

        work.proposals = await self._store.write(propose)
        return work

    async def _memory_edits(
        self, repo: str, committed: str, whole: str
    ) -> tuple[list[Proposal], str, list[str]]:
        """The entries that were added, the whole diff, and the files that hold more than entries."""
        if committed == whole:
            return [], "", []
        proposals, changed = [], await self._mirrors.changed(repo, committed, whole)
        for path in changed:
            if path == STATE or path.endswith("/SKILL.md"):
                before, after = [
                    await self._mirrors.read(repo, tree, path) or b"" for tree in (committed, whole)
                ]
                with contextlib.suppress(LoopwrightError):  # not text
                    proposals += from_file_edit(path, decode(before).text, decode(after).text)
        diff = clip(await self._mirrors.diff(repo, committed, whole), _LONGEST_DIFF)
        return proposals, diff, [path for path in changed if path != STATE]

    @durable
    async def run_command(self, request: CommandInput) -> CommandOutput:
        workspace, spec = request.workspace, await self._store.spec(request.workspace.run)

        async def job(_interrupted: bool) -> Recorder[CommandOutput]:
            command = await self._store.read(lambda tx: tx.blobs.text(request.command))
            ran = await self._worktrees.run(spec.site, workspace, command, spec.options.check_timeout)
            return lambda tx: CommandOutput(result=tx.blobs.put(ran))

        return await self._effects.once(f"{workspace.key}/command", workspace.key, CommandOutput, job)

    @durable
    async def merge(self, request: MergeInput) -> MergeResult:
        repo = (await self._store.spec(request.run)).site.repo
        commit, conflicts = await self._mirrors.merge(
            repo, request.into, request.commit, f"Merge {request.label}\n"
        )
        return MergeResult(commit=commit, conflicts=conflicts)

    @durable
    async def adopt(self, request: AdoptInput) -> AdoptResult:
        run, key, adopted = request.run, request.evidence_of, AdoptResult(branch=None)
        if legacy := await self._store.read(
            lambda tx: key and tx.records.exists(key) and tx.records.legacy(key)
        ):
            adopted = AdoptResult(
                branch=None, **legacy.model_dump(include={"baseline", "evidence", "submission"})
            )
        if request.commit and request.commit != run.base:
            repo = (await self._store.spec(run.key)).site.repo
            adopted.branch = await self._mirrors.publish(repo, request.commit, slug(run.id), run.key)
        return adopted

    @durable
    async def read_changes(self, workspace: Workspace) -> DiffRefs:
        spec = await self._store.spec(workspace.run)
        between = (spec.site.mirror, spec.base, workspace.commit)
        diff = clip(await self._mirrors.diff(*between), _LONGEST_DIFF)
        files = await self._mirrors.diff(*between, stat=True)
        return await self._store.write(
            lambda tx: DiffRefs(files=tx.blobs.put(files), diff=tx.blobs.put(diff))
        )

    @durable
    async def release(self, workspace: Workspace) -> None:
        await self._effects.stop(workspace.key)
        try:
            await self._worktrees.remove(workspace)
        except OSError as error:
            raise LoopwrightError(f"Could not remove the worktree {workspace.key}: {error}") from None
