"""Builds the parts of a spec that come from an ended run: its rules, its branch, and what it did.

A revision starts where the branch is now. A merge that may conflict is left to the workflow, which gives any
conflict to a child goal.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from loopwright.activities.runtime.dependencies import SharedAdapters
from loopwright.adapters.git import ancestry
from loopwright.adapters.git.command import Git
from loopwright.adapters.git.landing import is_merged
from loopwright.adapters.git.remotes import destination
from loopwright.adapters.host.kinds import run_kind
from loopwright.domain.commits.branches import BranchTip
from loopwright.domain.common.errors import LoopwrightError, Unavailable
from loopwright.domain.common.text import is_url
from loopwright.domain.runs import revisions
from loopwright.domain.runs.context import PendingMerge
from loopwright.domain.runs.requests import REPO_OF_THE_RUN, GoalRequest, request_from
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import RunStatus
from loopwright.features.publishing.schema.posts import Post

FetchPublished = Callable[[str, list[str], str], list[str | None]]
"""This fetches refs from the remote that a repository publishes to, and returns their commits."""

_RULES = ("base", "target", "snapshot", "withheld_edits", "criteria", "stages", "issues", "builds_on")


@dataclass(frozen=True)
class EndedRun:
    key: str
    status: RunStatus
    spec: Spec

    @property
    def is_delivered(self) -> bool:
        """Whether its chain's pull request, if there is one, has had its work."""
        post = self.spec.legacy.pull_request
        return post is None or post in self.status.published

    @property
    def left(self) -> BranchTip | None:
        """The branch that its chain had to leave, unless that may hold commits which a person removed."""
        found, legacy = self.spec.adds_to, self.spec.legacy
        has_left = found and self.status.branch and found.name != self.status.branch
        return None if legacy.was_rewritten else legacy.left or (found if has_left else None)


class Revisions:
    def __init__(self, shared: SharedAdapters, fetch_published: FetchPublished) -> None:
        self._store, self._host, self._mirrors = shared.store, shared.host, shared.mirrors
        self._settings, self._fetch_published = shared.current_settings, fetch_published

    async def ended(self, run_id: str, newest: bool = False) -> EndedRun:
        """Return the run to go on from or, with `newest`, the last revision of it."""
        if not (key := await self._store.find_begun_run(run_id)):
            raise LoopwrightError(f"No run {run_id!r} has begun in this home. `loopwright list` shows them.")
        key = await self._store.newest_revision(key) if newest else key
        run, spec = await self._store.status(key), await self._store.later_spec(key)
        if not run.ended:
            raise LoopwrightError(f"{run.id} is still {run.status}. Wait for it, or cancel it first.")
        # Work on a host that is gone cannot be waited for, so the run then starts from the last checkpoint.
        if run.unsaved and not await self._store.silent_host_of(key):
            raise Unavailable(f"The work of {run.id} is not on its branch yet. {run.unsaved}")
        if not spec.criteria:
            raise LoopwrightError(
                f"{run.id} had no criteria to go on from. `loopwright status` lists its parts."
            )
        if why_not := run_kind(run.kind).why_not_continued:
            raise LoopwrightError(f"{run.id} {why_not}")
        return EndedRun(key, run, spec)

    async def completed(self, request: GoalRequest, earlier: EndedRun) -> GoalRequest:
        """Fill in what a request leaves to the run that it continues, so that plain JSON can be short."""
        before = earlier.spec
        given = request.model_dump(exclude_defaults=True, exclude=revisions.FIXED)
        if request.repo == REPO_OF_THE_RUN:
            given["repo"] = earlier.status.repo
        given["continues"] = earlier.status.id
        given["toolchain"] = request.toolchain or before.request.toolchain
        given["context"] = revisions.joined_context(_first_context(before), request.context)
        # Its root may have opened one, as a triage does.
        if before.depth and not before.posts_itself and await self._pull_request(earlier):
            given.setdefault("publish", {"pull_request": True})
        if "publish" in given:  # An empty one turns publishing off.
            kept = before.publication and before.publication.model_dump(include={"repository", "base"})
            given["publish"] = (kept or {}) | given["publish"]
        return request_from(GoalRequest, **revisions.inherited_fields(before) | given)

    async def inherit(self, spec: Spec, earlier: EndedRun) -> None:
        """Keep an earlier run's base and criteria, so that the whole change is judged by the same rules."""
        run, pinned = earlier.status, earlier.spec
        if run.repo != spec.site.origin:
            raise LoopwrightError(f"{run.id} is a run of {run.repo}, not of {spec.site.origin}.")
        spec.site.inherits, spec.site.folder = earlier.key, pinned.site.folder
        spec.untrusted |= pinned.untrusted
        for name in _RULES:
            setattr(spec, name, getattr(pinned, name))
        spec.base, spec.start, spec.warnings = run.base or pinned.base, run.commit or pinned.start, []
        spec.protected = list(dict.fromkeys((*pinned.protected, *spec.protected)))
        exempt = (*spec.options.allow_failing, *pinned.options.allow_failing)
        spec.options.allow_failing = list(dict.fromkeys(exempt))
        spec.options.allow_test_changes |= pinned.options.allow_test_changes
        spec.legacy = await self._store.inherited(earlier.key)
        spec.legacy.accepted = run.status in ("verified", "already_satisfied")

    async def revise(self, spec: Spec, request: GoalRequest, earlier: EndedRun) -> None:
        """Make the spec go on from the earlier run's branch as it is now, with any feedback."""
        newest = earlier
        # Feedback stays a criterion, so one review that could not be met would fail every later round.
        while request.round and not earlier.is_delivered:
            key = earlier.spec.revises
            earlier = EndedRun(key, await self._store.status(key), await self._store.later_spec(key))
        run, pinned, asked = earlier.status, earlier.spec, (spec.base, spec.target)
        await self.inherit(spec, earlier)
        spec.legacy.context = _first_context(pinned)
        spec.legacy.runs = revisions.recalled(pinned.legacy.runs, run, request.feedback)
        spec.legacy.pull_request = await self._pull_request(earlier)
        if spec.legacy.pull_request:
            spec.legacy.head = (
                (newest.status.commit or "") if newest.is_delivered else newest.spec.legacy.head
            )
        spec.legacy.left = newest.left
        if run.status == "rejected":  # A second verifier might pass what the user turned down.
            spec.legacy.steering.append(run.reason)
            spec.options.require_approval = True
        if spec.legacy.accepted:
            revisions.without_stages(spec)
        if request.feedback:
            spec.criteria = revisions.with_feedback(spec.criteria, request.feedback, len(spec.stages))
        if spec.snapshot and spec.publication and spec.publication.pull_request:
            raise LoopwrightError(
                f"A pull request would publish the uncommitted edits that {run.id} began from. "
                "Push its branch yourself, if you want that."
            )
        spec.revises, onto = ("" if run.discarded else newest.key), None
        spec.branch_name = "" if run.discarded else pinned.branch_name  # It may have no branch yet.
        if request.base:
            onto, spec.target = asked
        if spec.publication and not pinned.publication:  # The user's checkout may be elsewhere by now.
            from_target = request.model_copy(update={"base": spec.target or None})
            root, api = Path(spec.site.repo), self._settings().github_api
            spec.publication = await asyncio.to_thread(destination, from_target, root, api)
        await asyncio.to_thread(self._find_the_work, spec, request, run, newest, onto)
        for commit in {spec.base, spec.start, spec.start_base or spec.base, *(m.commit for m in spec.merges)}:
            await self._mirrors.fetch(spec.site.repo, commit)

    async def _pull_request(self, earlier: EndedRun) -> Post | None:
        """A triage opens the pull requests of its fixes, so the root has the posts."""
        root = await self._store.status(await self._store.root_of(earlier.key))
        posts = (*earlier.status.published, *root.published)
        own = (post for post in posts if post.branch and post.branch == earlier.status.branch)
        return None if earlier.status.discarded else next(own, earlier.spec.legacy.pull_request)

    def _find_the_work(
        self, spec: Spec, request: GoalRequest, run: RunStatus, newest: EndedRun, onto: str | None
    ) -> None:
        repo, branch, pushed = spec.site.repo, newest.status.branch or run.branch or "", None
        if branch:
            branch = self._find_the_branch(spec, branch)
        tip = spec.adds_to.commit if spec.adds_to else ""
        keeps = request.round == "again" and newest.spec.is_round
        if request.round:
            spec.start = (newest.status.commit if keeps else run.commit) or spec.base
        if spec.start != tip:  # Only the mirror is sure to have the commit.
            self._mirrors.have(repo, spec.start)
            Git.as_user(Path(repo)).fetch(self._mirrors.path(repo), spec.start)
        base_name = None
        if (post := spec.legacy.pull_request) and spec.publication:
            base = f"refs/heads/{spec.publication.base}" if spec.publication.base else "HEAD"
            refs = [f"refs/heads/{post.branch}", base]
            pushed, upstream = self._fetch_published(repo, refs, self._settings().github_api)
            if upstream and not onto:
                onto, base_name = upstream, spec.publication.base
        if not onto:
            spec.target, onto = ancestry.target_tip(repo, spec.target, branch) or ("", spec.base)
        # Nothing is lost if the branch leaves one of these: it was pushed, or is a round's alone.
        spent = {spec.legacy.head, newest.status.commit if newest.spec.is_round else None}
        if pushed:
            _take_pushed(spec, pushed, branch or run.id, only=bool(request.round) and not keeps)
        taken = (spec.start, *(merge.commit for merge in spec.merges))
        if tip and tip not in spent and not any(ancestry.is_ancestor(repo, tip, each) for each in taken):
            spec.adds_to = BranchTip(name=branch, commit="")
            spec.warnings.append(f"{branch} has commits that the pull request lacks. They stay there.")

        was_edited_in = run.fate == "edited" and not request.base
        if was_edited_in or (spec.start != spec.base and is_merged(repo, spec.base, spec.start, onto)):
            _start_anew(spec, request, run, onto)
            return
        if (base := ancestry.fork_point(repo, spec.base, spec.start, onto)) != spec.base:
            spec.base, spec.snapshot = base, False
        if request.rebase:
            label = base_name or spec.target.split("/", 2)[-1] or "the default branch"
            _rebase(spec, request, run, onto, label)

    def _find_the_branch(self, spec: Spec, branch: str) -> str:
        """Start from the branch under its present name, with what was added to one that the chain left."""
        repo = spec.site.repo
        if not self._host.tip(repo, branch):
            branch = ancestry.renamed(repo, branch) or branch
        spec.adds_to = BranchTip(name=branch, commit=self._host.tip(repo, branch) or "")
        spec.start = spec.adds_to.commit or spec.start
        left = None if spec.is_round else spec.legacy.left
        if left and (tip := self._host.tip(repo, left.name)) and tip != left.commit:
            if ancestry.is_ancestor(repo, spec.start, tip):
                spec.adds_to, spec.start, spec.legacy.left = BranchTip(name=left.name, commit=tip), tip, None
            elif not ancestry.is_ancestor(repo, tip, spec.start):
                spec.merges.append(PendingMerge(commit=tip, label=left.name))
        return spec.adds_to.name


def _first_context(spec: Spec) -> str:
    return spec.request.context if spec.legacy.context is None else spec.legacy.context


def _take_pushed(spec: Spec, pushed: str, label: str, only: bool) -> None:
    """Start from the pull request's head, with the work so far unless that holds what a person removed."""
    holds = partial(ancestry.is_ancestor, spec.site.repo)
    seen, spec.legacy.head = spec.legacy.head, pushed
    if seen and not holds(seen, pushed):
        spec.legacy.was_rewritten, spec.merges = True, []
        only = only or holds(seen, spec.start)
    if only or holds(spec.start, pushed):
        spec.start = pushed
    elif not holds(pushed, spec.start):
        spec.merges.append(PendingMerge(commit=spec.start, label=label))
        spec.start = pushed


def _start_anew(spec: Spec, request: GoalRequest, run: RunStatus, onto: str) -> None:
    """Feedback on a merged result is a new result, with a branch and a pull request of its own."""
    if request.round or not request.feedback:
        raise LoopwrightError(f"{run.id} is merged already. To change it, give your feedback.")
    spec.base = spec.start = onto
    spec.adds_to, spec.revises, spec.snapshot, spec.merges = None, "", False, []
    spec.legacy.pull_request = spec.legacy.left = spec.legacy.evidence = spec.legacy.submission = None
    spec.legacy.head, spec.branch_name, spec.builds_on = "", "", []
    spec.warnings.append(f"{run.id} is merged already, so this run starts from the tip, on a new branch.")


def _rebase(spec: Spec, request: GoalRequest, run: RunStatus, onto: str, label: str) -> None:
    """Put the work on `onto`. If others may have its commits, merge `onto` into it instead."""
    repo = spec.site.repo
    if ancestry.is_ancestor(repo, onto, spec.start):
        if not (request.feedback or spec.merges or spec.start != run.commit):
            raise LoopwrightError(f"{run.id} is up to date already, so there is nothing to rebase.")
    else:
        is_public = bool(spec.legacy.pull_request) or is_url(spec.site.origin)
        is_ours = spec.start == run.commit and not is_public
        if is_ours and ancestry.may_rebase(repo, spec.start, onto, run.branch or ""):
            spec.merges.append(PendingMerge(into=onto, commit=spec.start, label=run.id))
        else:
            spec.merges.append(PendingMerge(commit=onto, label=label))
        spec.start_base, spec.base, spec.snapshot = spec.base, onto, False
