"""Turns the drafts that a run leaves into its result's commits, and puts those on its branch."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from loopwright.adapters.git.command import GitError
from loopwright.adapters.git.commits import read_commit, read_commits, unshared
from loopwright.adapters.git.landing import remove_branch
from loopwright.adapters.git.merging import merge, with_history
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.owner import Owner
from loopwright.adapters.git.reading import file_changes
from loopwright.adapters.git.rewriting import Rewriter
from loopwright.adapters.host.tasks import side_by_side
from loopwright.adapters.store.commits import of_commits
from loopwright.adapters.store.database import Store, Tx
from loopwright.domain.commits import messages
from loopwright.domain.commits.records import Draft, FinishedCommit, Rewrite
from loopwright.domain.commits.series import HARNESS, History, Step
from loopwright.domain.commits.style import CommitStyle, plain_message
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import one_line, slug
from loopwright.domain.runs.schema import Finished, Unfinished
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import RunStatus
from loopwright.domain.verify.verdicts import Verification
from loopwright.domain.workspace.changes import WorkSummary

_NO_IDENTITY = (
    f"Git knows no name and e-mail address of yours here, so the commit is by {HARNESS.email}. "
    "Set `user.name` and `user.email` with `git config`."
)


@dataclass
class Plan:
    onto: str
    steps: list[Step] = field(default_factory=list)
    words: dict[str, str] = field(default_factory=dict)
    """The messages that models gave, by draft."""
    trees_before: dict[str, str] = field(default_factory=dict)
    """The tree from which each step leads, by its source."""
    date: str = ""

    @property
    def unwritten(self) -> list[Step]:
        work = (step for step in self.steps if step.kind == "work" and step.verified)
        return [step for step in work if step.source.id not in self.words]


class Finisher:
    """Finishes one run. Every step can be repeated, and the drafts stay in the mirror."""

    def __init__(
        self, store: Store, mirrors: Mirrors, key: str, spec: Spec, secrets: Sequence[str] = ()
    ) -> None:
        self._store, self._mirrors, self._key, self._spec, self._secrets = store, mirrors, key, spec, secrets
        self._repo, self._mirror = spec.site.repo, mirrors.path(spec.site.repo)
        self._git = with_history(self._mirror)

    async def plan(self, work: Unfinished, words: Mapping[str, str] | None = None) -> Plan:
        """Decide on the commits. If that fails, the drafts are the result."""
        try:
            plan = await self._plan(work)
        except GitError as error:
            await self._warn_of(error)
            return Plan(work.commit)
        cleaned = {draft: self.cleaned(text) for draft, text in (words or {}).items()}
        plan.words |= {draft: text for draft, text in cleaned.items() if text}
        return plan

    async def finish(self, work: Unfinished, plan: Plan | None = None) -> Finished:
        if not (rewrite := await self.rewrite_of(work.commit)):
            rewrite = await self._rewrite(work, plan or await self.plan(work))
        stages = [s.model_copy(update={"commit": rewrite.moved.get(s.commit, s.commit)}) for s in work.stages]
        done = Finished(commit=rewrite.commit, branch=work.branch, stages=stages)
        await asyncio.to_thread(self._mirrors.share, self._repo, done.commit)
        await side_by_side(self._summarise(work, done.commit), self._move_branch(work, done))
        return done

    async def _move_branch(self, work: Unfinished, done: Finished) -> None:
        commit, spec = done.commit, self._spec
        if spec.is_round and spec.site.url and not work.is_verified:
            pass  # A URL's branch is the pull request's own, which gets only verified work.
        elif spec.publishes and (commit != spec.base or spec.adds_to):
            done.branch = await self.publish(work.id, commit)
            if spec.depth:
                await self._warn_if_unsigned(commit)
        elif work.branch:  # The drafts came to nothing.
            with contextlib.suppress(LoopwrightError):
                await asyncio.to_thread(remove_branch, self._repo, work.branch, work.commit)
                done.branch = None

    async def finish_beside(self, run_id: str, commit: str, name: str) -> str:
        """Finish a verified commit that the harness made alone, and return the branch that it gets."""
        subject = messages.subject_of((await asyncio.to_thread(read_commit, self._git, commit)).message)
        work = Unfinished(id=run_id, commit=commit, status="verified", summary=subject)
        rewrite = await self.rewrite_of(commit) or await self._rewrite(work, await self.plan(work))
        await self._warn_if_unsigned(rewrite.commit)
        return await self.publish(run_id, rewrite.commit, name)

    async def finish_merge(self, run_id: str, draft: str) -> str:
        """Make a draft merge the owner's. It stays a merge, since both its sides have branches."""
        merged = await asyncio.to_thread(read_commit, self._git, draft)
        plan = Plan(merged.parents[0], [Step("merge", merged, merged.tree, draft, True)], date=merged.date)
        work = Unfinished(id=run_id, commit=draft, status="verified")
        commit = (await self.rewrite_of(draft) or await self._rewrite(work, plan)).commit
        await asyncio.to_thread(self._mirrors.share, self._repo, commit)
        return commit

    async def finish_ended(self, commit: str) -> str | None:
        """Finish for a run whose workflow is gone, and return its branch."""
        run = await self._store.status(self._key)
        is_judged = await self.is_result(commit, run)
        if commit != run.commit:  # If the remote is away, `diff` still works.
            await self._store.amend_run(self._key, commit=commit, branch=None)
        work = Unfinished(id=run.id, commit=commit, branch=run.branch, stages=run.stages, status=run.status)
        work.status = run.status if is_judged else "unverified"
        work.evidence = (await self._store.inherited(self._key)).evidence
        done = await self.finish(work, None if self._spec.finishes else Plan(commit))
        await self._store.amend_run(self._key, commit=done.commit, branch=done.branch, stages=done.stages)
        return done.branch

    async def is_result(self, draft: str, run: RunStatus) -> bool:
        rewrite = await self.rewrite_of(draft)
        return run.commit in (draft, rewrite.commit if rewrite else draft)

    async def rewrite_of(self, draft: str) -> Rewrite | None:
        return await self._store.read(lambda tx: tx.results.get(self._key, Rewrite, draft))

    async def publish_draft(self, run_id: str, commit: str) -> str | None:
        """A remote's branch is never rewritten, so it gets only the finished result."""
        return None if self._spec.site.url and self._spec.finishes else await self.publish(run_id, commit)

    async def publish(self, run_id: str, commit: str, name: str = "") -> str:
        spec, claim = self._spec, f"{self._key}-{name}" if name else self._key
        adds_to = None if name or spec.depth else spec.adds_to
        wanted = f"{slug(run_id)}-{name}" if name else spec.branch_name or slug(run_id)
        branch = await self._mirrors.publish(
            self._repo, commit, wanted, claim, spec.options.branch_prefix, adds_to
        )
        if adds_to and branch != adds_to.name:
            await self._warn(f"{adds_to.name} is checked out or has moved, so the work is on {branch}.")
        return branch

    def cleaned(self, text: str) -> str:
        return messages.cleaned(text, self._secrets, self._spec.untrusted)

    def draft_message(self, run_id: str, label: str) -> str:
        subject = self.cleaned(self._goal.strip().partition("\n")[0]) or "work in progress"
        return messages.unverified(messages.subject_of(subject), f"This is a draft: {label}.", run_id)

    @property
    def _goal(self) -> str:
        """An outsider's words do not go into the owner's history."""
        spec = self._spec
        return "" if spec.untrusted else spec.goal

    async def _plan(self, work: Unfinished) -> Plan:
        spec, tip = self._spec, work.commit
        await asyncio.to_thread(self._mirrors.have, self._repo, spec.base, tip)
        commits = await asyncio.to_thread(read_commits, self._git, tip, f"^{spec.base}")
        if not any(commit.is_draft for commit in commits.values()):
            return Plan(tip)
        # The run that made the merge folds the resolution into it.
        if spec.depth and (await asyncio.to_thread(read_commit, self._git, spec.base)).has_conflicts:
            return Plan(tip)
        finished = await self._store.read(of_commits, FinishedCommit, commits)
        shared = commits.keys() - await self._unshared(work)
        history = History(commits, finished, shared, self._merge, work.verified_stages(len(spec.stages)))
        history.run, history.branch_tip = one_line(work.id, 300), spec.adds_to.commit if spec.adds_to else ""
        plan = Plan(*await asyncio.to_thread(history.series, tip, work.is_verified))
        plan.date, before = commits[tip].date, await self._mirrors.tree(self._repo, plan.onto)
        for step in plan.steps:
            plan.trees_before[step.source.id], before = before, step.tree
        drafts = await self._store.read(of_commits, Draft, [step.source.id for step in plan.steps])
        plan.words = {name: draft.message for name, draft in drafts.items()}
        plan.steps = [s for s in plan.steps if s.source.is_merge or s.tree != plan.trees_before[s.source.id]]
        return plan

    async def _unshared(self, work: Unfinished) -> set[str]:
        spec, own = self._spec, []
        pushed = await self._store.read(_pushed_before, spec)
        if spec.adds_to and spec.site.url:
            pushed.append(spec.adds_to.commit)
        if not spec.site.url:
            stems = [
                spec.options.branch_prefix + (spec.branch_name or slug(work.id)),
                *([spec.adds_to.name] if spec.adds_to else []),
            ]
            own = [*stems, *(f"{stem}-[0-9]" for stem in stems), *filter(None, [work.branch])]
        ends = [spec.base, *filter(None, pushed)]
        return await asyncio.to_thread(unshared, self._repo, self._mirror, work.commit, ends, own)

    async def _rewrite(self, work: Unfinished, plan: Plan) -> Rewrite:
        if not plan.steps:
            return Rewrite(commit=plan.onto, moved={work.commit: plan.onto})
        spec, words = self._spec, dict(plan.words)
        for step in plan.steps:
            if step.kind == "work" and step.source.id not in words:
                words[step.source.id] = await self._plain_message(work, step, plan)
        owner = await asyncio.to_thread(Owner, self._repo, self._mirror, spec.site.toolchain.git_variables)
        root = await self._store.read(lambda tx: tx.records.workflow(tx.records.root(self._key))[0])
        rewriter = Rewriter(
            self._git,
            owner,
            run_id=work.id if spec.publishes else root,
            why_unverified=f"This work has not passed verification. The run ended as {work.status}.",
            sign_off=spec.options.sign_off and not spec.site.stranger_run,
            refuses_to_sign="Its code comes from a fork." if spec.site.stranger_run else "",
        )
        try:
            commit = await asyncio.to_thread(rewriter.write, plan.onto, plan.steps, words, plan.date)
        except (GitError, OSError) as error:
            await self._warn_of(error)
            return Rewrite(commit=work.commit)
        await asyncio.to_thread(self._mirrors.keep, self._repo, commit)

        def keep(tx: Tx) -> Rewrite:
            if earlier := tx.results.get(self._key, Rewrite, work.commit):  # A retry has overtaken this try.
                return earlier
            for name, unsigned in rewriter.finished.items():
                tx.results.put(self._key, FinishedCommit(unsigned=unsigned), name)
            if not plan.steps[-1].verified and (message := plan.words.get(work.commit)):
                tx.results.put(self._key, Draft(message=message), commit)
            rewrite = Rewrite(commit=commit, moved=rewriter.moved | {work.commit: commit})
            tx.results.put(self._key, rewrite, commit)  # So finishing the result again changes nothing.
            tx.results.put(self._key, rewrite, work.commit)
            return rewrite

        if owner.committer == HARNESS and rewriter.finished:
            await self._warn(_NO_IDENTITY)
        return await self._store.write_in(self._key, keep)

    async def _plain_message(self, work: Unfinished, step: Step, plan: Plan) -> str:
        spec, before = self._spec, plan.trees_before[step.source.id]
        changed = await asyncio.to_thread(
            self._git, "diff-tree", "-r", "--name-only", "-z", before, step.tree
        )
        stage = next((each.name for each in work.stages if each.commit == step.ends_at), "")
        goal = work.summary or (self._goal and spec.newest_wish)
        style = (spec.commit_style if step.verified else None) or CommitStyle()
        said = await self._store.read(lambda tx: tx.results.get(self._key, WorkSummary, step.source.id))
        # What a maker says of work that has not passed may well be untrue.
        words = said.closing_words if said and step.verified else ""
        paths = changed.split("\0")[:-1]
        message = plain_message(goal, paths, style, self._goal and stage, words)
        return self.cleaned(message) or self.cleaned(plain_message("", paths, style))

    async def _summarise(self, work: Unfinished, commit: str) -> None:
        """Store what a status says of the result, since it needs no git."""
        spec, store = self._spec, self._store
        summary = await store.read(lambda tx: tx.results.get(self._key, WorkSummary, work.commit))
        if not summary:
            summary = WorkSummary(
                changes=await self._mirrors.compare(self._repo, spec.base, commit, file_changes)
            )
        commits = await asyncio.to_thread(read_commits, self._git, "--first-parent", commit, f"^{spec.base}")
        finished = await store.read(of_commits, FinishedCommit, commits)
        summary.unsigned = next((each.unsigned for each in finished.values() if each.unsigned), "")
        told = [each.message for each in commits.values() if each.id in finished and not each.is_merge]
        summary.commit_message = messages.without_trailers(told[-1]) if told and work.is_verified else ""
        judged = (await store.load(work.evidence, Verification)).commit if work.evidence else ""
        if judged and commit in commits:
            is_same = (
                judged == work.commit or await self._mirrors.tree(self._repo, judged) == commits[commit].tree
            )
            summary.judged_as = judged if is_same else ""
        await store.put_result(self._key, summary, commit)

    def _merge(self, into: str, commit: str) -> tuple[str, str] | None:
        merged, conflicts = merge(self._mirror, into, commit, "")
        return None if conflicts else (merged, read_commit(self._git, merged).tree)

    async def _warn_if_unsigned(self, commit: str) -> None:
        """The root's status says so of its own result, but not of the other branches that it leaves."""
        for each in (await self._store.read(of_commits, FinishedCommit, [commit])).values():
            if each.unsigned:
                await self._warn(messages.not_signed(each.unsigned))

    async def _warn_of(self, error: Exception) -> None:
        await self._warn(
            f"The drafts could not be made into one commit, so they are kept as they are: {error}"
        )

    async def _warn(self, text: str) -> None:
        root = await self._store.root_of(self._key)
        if all(event.text != text for event in (await self._store.status(root)).events):
            await self._store.note(root, "warning", text)


def _pushed_before(tx: Tx, spec: Spec) -> list[str]:
    """List earlier results that no ref may protect: those in a pull request, and those of 0.1.0."""
    pushed = []
    while key := spec.site.inherits if not spec.depth else "":
        run, spec = tx.records.status(key), tx.records.spec(key)
        if run.commit and run.status == "verified" and (run.pull_request or not spec.finishes):
            pushed.append(run.commit)
    return pushed
