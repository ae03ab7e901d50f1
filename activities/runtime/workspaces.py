"""Commits, merges and other work in worktrees. These activities run on the host that holds them."""

import asyncio
import contextlib
import shlex

from loopwright.activities.runtime.defining import implements
from loopwright.activities.runtime.dependencies import RunMemory, SharedAdapters
from loopwright.activities.runtime.effects import Recorder
from loopwright.adapters.git.command import Git
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.reading import file_changes, file_tree, short_diff
from loopwright.adapters.host.files import decode
from loopwright.adapters.host.finishing import Finisher
from loopwright.adapters.host.tasks import side_by_side
from loopwright.adapters.store.database import Store, Tx
from loopwright.domain.commits.messages import split_message
from loopwright.domain.commits.records import Draft, Iteration
from loopwright.domain.common.base import Ref
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import clip, one_line
from loopwright.domain.runs import schema
from loopwright.domain.runs.attempts import KeptAttempt, rank_of_attempt
from loopwright.domain.runs.context import Checkpoint, Run
from loopwright.domain.runs.requests import GoalRequest
from loopwright.domain.runs.spec import Spec
from loopwright.domain.verify.guard.change import Change
from loopwright.domain.verify.proof.sameness import beside_the_point, ignoring_spacing
from loopwright.domain.verify.schema import READ_CHANGES
from loopwright.domain.verify.verdicts import DiffRefs
from loopwright.domain.workspace.changes import MOST_FILES, WorkSummary, file_list
from loopwright.domain.workspace.credentials import first_of_each_file, name_secrets
from loopwright.domain.workspace.environment import Workspace
from loopwright.features.memory.schema.distill import Proposal
from loopwright.features.memory.schema.entries import STATE

_LONGEST_DIFF = 8_000_000
_LONGEST_WORDS = 4000


class WorkspaceActivities:
    def __init__(self, shared: SharedAdapters, memory: RunMemory) -> None:
        self._store, self._effects, self._memory = shared.store, shared.effects, memory
        self._mirrors, self._worktrees = shared.mirrors, shared.worktrees
        self._secrets, self._shared = shared.secrets, shared

    @implements(schema.SAVE_WORK)
    async def save_work(self, request: schema.SaveWorkInput) -> Checkpoint:
        """Commit the worktree, and put the commit on the run's branch in the user's repository."""
        run, spec = request.run, await self._store.spec(request.run.key)
        await self._effects.stop(request.workspace.key)
        finisher = Finisher(self._store, self._mirrors, run.key, spec, self._secrets(spec.site))
        message = finisher.draft_message(run.id, request.label)
        exists = self._worktrees.exists(request.workspace)
        ignored_before = self._worktrees.state(request.workspace).ignored if exists else []
        missed = [each.path for each in ignored_before if each.is_deliberate]
        commit = await self._worktrees.commit(spec.site, request.workspace, message, request.secrets_approved)
        await asyncio.to_thread(self._mirrors.share, spec.site.mirror, commit)
        work = Checkpoint(commit=commit, tree=await self._mirrors.tree(spec.site.mirror, commit))
        state = self._worktrees.state(request.workspace)
        work.left_out, work.ignored = state.left_out, state.ignored
        work.withheld = first_of_each_file(state.withheld)
        work.folder = self._worktrees.folder(request.workspace) if work.withheld else ""
        words, offered = split_message(
            await self._store.text(request.closing_words) if request.closing_words else ""
        )

        async def summarise() -> None:
            work.substance = await self._mirrors.compare(spec.site.mirror, spec.base, commit, _substance)
            await summarise_work(self._store, self._mirrors, run, spec, commit, words)

        async def publish() -> None:
            if commit != run.base and spec.publishes:
                work.branch = await finisher.publish_draft(run.id, commit)

        await side_by_side(summarise(), publish())
        whole = state.whole or work.tree
        edited, diff, others = await self._memory_edits(spec.site.mirror, work.tree, whole)

        files = await self._mirrors.files(spec.site.mirror, commit) if missed else {}
        still = {each.path for each in work.ignored}
        regained = [path for path in missed if path in files and path not in still]

        def propose(tx: Tx) -> Ref | None:
            _keep_draft(tx, request, commit, finisher.cleaned(offered))
            if work.left_out:
                text = (
                    f"Left out of {commit[:12]}, as over `max_commit_size`: {', '.join(work.left_out)}. "
                    "If the result needs such a file, run again with a higher limit."
                )
                tx.records.note(run.root_key, "warning", text)
            if regained:
                text = f"No longer left out, as of {commit[:12]}: {one_line(', '.join(regained), 600)}."
                tx.records.note(run.root_key, "warning", text)
            if lost := work.ignored_work:
                text = f"Left out of {commit[:12]}: {', '.join(lost)}.{self._copies(request.workspace)}"
                tx.records.note(run.root_key, "warning", text)
            if work.withheld:
                text = f"Only your approval commits these likely secrets: {name_secrets(work.withheld)}"
                tx.records.note(run.root_key, "warning", text)
            if others and diff != tx.proposals.patch(run.key):
                apply = f"loopwright diff {shlex.quote(run.id)} --memory | git apply"
                text = f"Edits to {one_line(', '.join(others))} are not on the branch. To take them: {apply}"
                tx.records.note(run.root_key, "warning", text)
            tx.proposals.put(run.key, "files", edited, diff)
            return tx.blobs.put(shown) if (shown := tx.proposals.shown(run.key)) else None

        work.proposals = await self._store.write_in(run.key, propose)
        answer = await self._store.text(request.submission) if request.submission else ""
        work.words_count = not beside_the_point(spec.wanted, answer, bool(work.proposals))
        return work

    def _copies(self, workspace: Workspace) -> str:
        if not (copied := self._worktrees.state(workspace).copied):
            return ""
        folder = self._worktrees.copies_folder(workspace)
        return f" A copy of {one_line(', '.join(copied), 600)} is in {folder} until `gc` clears the run."

    async def _memory_edits(
        self, repo: str, committed: str, whole: str
    ) -> tuple[list[Proposal], str, list[str]]:
        """Return the added entries, the whole diff, and the files that hold more than entries."""
        if committed == whole:
            return [], "", []
        proposals, changed = [], await self._mirrors.changed(repo, committed, whole)
        for path in changed:
            if path == STATE or path.endswith("/SKILL.md"):
                before = await self._mirrors.read(repo, committed, path) or b""
                after = await self._mirrors.read(repo, whole, path) or b""
                with contextlib.suppress(LoopwrightError):  # The file is not text.
                    proposals += self._memory.proposals_in_edit(path, decode(before).text, decode(after).text)
        diff = clip(await self._mirrors.diff(repo, committed, whole), _LONGEST_DIFF)
        return proposals, diff, [path for path in changed if path != STATE]

    @implements(schema.RUN_COMMAND)
    async def run_command(self, request: schema.CommandInput) -> schema.CommandOutput:
        workspace, spec = request.workspace, await self._store.spec(request.workspace.run)

        async def job(_interrupted: bool) -> Recorder[schema.CommandOutput]:
            command = await self._store.text(request.command)
            ran = await self._worktrees.run_shown(
                spec.site, workspace, command, spec.options.check_timeout, "command"
            )
            return lambda tx: schema.CommandOutput(result=tx.blobs.put(ran))

        return await self._effects.once(f"{workspace.key}/command", workspace.key, schema.CommandOutput, job)

    @implements(schema.MERGE)
    async def merge(self, request: schema.MergeInput) -> schema.MergeResult:
        repo, message = (await self._store.spec(request.run)).site.repo, f"Merge {request.label}\n"
        commit, conflicts = await self._mirrors.merge(repo, request.into, request.commit, message)
        return schema.MergeResult(commit=commit, conflicts=conflicts)

    @implements(schema.ADOPT)
    async def adopt(self, request: schema.AdoptInput) -> schema.AdoptResult:
        run, key, adopted = request.run, request.evidence_of, schema.AdoptResult(branch=None)
        words = ""
        if key and await self._store.has_run(key):
            words = (await self._store.status(key)).closing_words
            inherited = await self._store.inherited(key)
            adopted.baseline, adopted.evidence = inherited.baseline, inherited.evidence
            adopted.submission = inherited.submission
        if request.commit and request.commit != run.base:
            spec = await self._store.spec(run.key)
            await summarise_work(self._store, self._mirrors, run, spec, request.commit, words)
            finisher = Finisher(self._store, self._mirrors, run.key, spec)
            adopted.commit = request.commit
            adopted.branch = await finisher.publish_draft(run.id, request.commit)
        return adopted

    @implements(schema.ASK_FOR_A_RIVAL)
    async def ask_for_a_rival(self, asked: str | schema.RivalInput) -> Ref:
        """Ask for an attempt: by the run's own maker if only its key is given, or else by a rival."""
        spec = await self._store.spec(asked if isinstance(asked, str) else asked.run)
        assert isinstance(spec.request, GoalRequest)
        own = {} if isinstance(asked, str) else asked.rival.fields | {"racers": spec.request.attempts}
        return await self._store.put(GoalRequest(**spec.restated(), tier=spec.request.tier, **own))

    @implements(schema.PICK_BEST)
    async def pick_best(self, rivals: list[str]) -> int:
        store = self._store
        runs = {
            index: await store.status(key) for index, key in enumerate(rivals) if await store.has_run(key)
        }
        if not runs:
            return 0
        best = min(runs, key=lambda index: rank_of_attempt(runs[index]))
        await store.put_result(await store.root_of(rivals[best]), KeptAttempt(id=runs[best].id))
        return best

    @implements(READ_CHANGES)
    async def read_changes(self, workspace: Workspace) -> DiffRefs:
        spec = await self._store.spec(workspace.run)
        return await store_changes(self._store, self._mirrors, spec, workspace.commit)

    @implements(schema.RELEASE)
    async def release(self, workspace: Workspace) -> None:
        await release(self._shared, workspace)


async def release(shared: SharedAdapters, workspace: Workspace) -> None:
    await shared.effects.stop(workspace.key)
    try:
        await shared.worktrees.remove(workspace)
    except OSError as error:
        raise LoopwrightError(f"Could not remove the worktree {workspace.key}: {error}") from None


async def release_in_passing(shared: SharedAdapters, workspace: Workspace) -> None:
    """A leftover folder changes no result, so it must not fail the step that removes it."""
    with contextlib.suppress(LoopwrightError):
        await release(shared, workspace)


async def store_changes(store: Store, mirrors: Mirrors, spec: Spec, commit: str) -> DiffRefs:
    between = (spec.site.mirror, spec.base, commit)
    diff = await mirrors.compare(*between, short_diff)
    files = "\n".join(file_list(await mirrors.compare(*between, file_changes), MOST_FILES))
    return await store.write_under(
        None, lambda tx: DiffRefs(files=tx.blobs.put(files), diff=tx.blobs.put(diff))
    )


async def summarise_work(
    store: Store, mirrors: Mirrors, run: Run, spec: Spec, commit: str, words: str = ""
) -> None:
    """Store a commit's diffstat and the maker's closing words, so that a status needs no git."""
    changes = await mirrors.compare(spec.site.mirror, run.base, commit, file_changes)
    summary = WorkSummary(changes=changes, closing_words=clip(words.strip(), _LONGEST_WORDS))
    await store.put_result(run.key, summary, commit)


def _keep_draft(tx: Tx, request: schema.SaveWorkInput, commit: str, message: str) -> None:
    """Keep the iteration for `diff`, and the maker's message for the finished commit."""
    key, number = request.run.key, request.iteration
    if number:
        known = tx.results.get(key, Iteration, str(number))  # Approving a secret saves it a second time.
        parent = known.parent if known else request.workspace.commit
        tx.results.put(key, Iteration(number=number, commit=commit, parent=parent), str(number))
    if message and (commit != request.workspace.commit or not _ends_a_stage(tx, key, commit)):
        tx.results.put(key, Draft(message=message), commit)


def _ends_a_stage(tx: Tx, key: str, commit: str) -> bool:
    return any(stage.commit == commit for stage in tx.records.status(key).stages)


def _substance(git: Git, base: str, commit: str) -> str:
    return ignoring_spacing(Change(file_tree(git, base), file_tree(git, commit)))
