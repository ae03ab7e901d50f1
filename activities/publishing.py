"""Posts a run's results to GitHub. Every step is safe to repeat."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from loopwright.activities.runtime.defining import implements
from loopwright.activities.runtime.dependencies import SharedAdapters
from loopwright.adapters.git.landing import unmerged_tip
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.runs.receipts import Receipt
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import Ending
from loopwright.features.following.io.followers import Followers
from loopwright.features.publishing.io.github import GitHub
from loopwright.features.publishing.io.proposals import completed
from loopwright.features.publishing.io.remote import push
from loopwright.features.publishing.logic import GitHubBusy, PostDraft, drafts, next_wait
from loopwright.features.publishing.logic.description import Proposal, pull_request
from loopwright.features.publishing.schema.posts import Post, Publication, Published
from loopwright.features.publishing.schema.workflow import PUBLISH_RESULTS, PublishInput

Step = Callable[[], Awaitable[Post]]


class Verified(NamedTuple):
    branch: str
    commit: str
    draft: PostDraft


class PublishActivities:
    def __init__(self, shared: SharedAdapters) -> None:
        self._store, self._mirrors, self._secrets = shared.store, shared.mirrors, shared.secrets
        self._github = GitHub(lambda: shared.current_settings().github_api)
        self._followers = Followers(shared.store, shared.temporal, shared.task_queue)
        self._one_at_a_time = asyncio.Lock()  # Otherwise two runs could both file the same issue.

    @implements(PUBLISH_RESULTS)
    async def publish_results(self, request: PublishInput) -> Published:
        spec, published = await self._store.spec(request.run), Published()
        spec = spec.model_copy(update={"publication": request.to or spec.publication})
        receipt = await self._store.receipt(request.run)
        is_late = receipt.ended  # A routine tries again for a run of an earlier firing.
        ending = Ending.model_validate(dict(receipt)).before_publishing() if is_late else request.ending
        receipt = receipt.model_copy(update=ending.model_dump())
        to = spec.publication or Publication()
        verified = await self._verified(spec, receipt) if to.pull_request else []
        if to.pull_request and ending.succeeded and not verified and receipt.kind != "backlog":
            published = drafts.without_a_pull_request(await self._branches(receipt))
        is_strangers = await self._store.is_strangers(request.run)
        async with self._one_at_a_time:
            for what, step in self._steps(request.run, spec, receipt, verified, is_strangers):
                try:
                    published.posts.append(await step())
                except LoopwrightError as error:
                    published.problems.append(f"Could not publish {what}. {error}")
                    if isinstance(error, GitHubBusy):
                        backoff = spec.options.backoff
                        published.retry_after = next_wait(request.attempt, error.seconds, backoff)
                        if published.retry_after or error.seconds:
                            break
        await self._followers.after_publishing(request.run, spec, receipt, published.posts)
        if is_late and published.posts:
            made = [*receipt.published, *(post for post in published.posts if post not in receipt.published)]
            url = next((post.url for post in made if post.kind == "pull_request"), None)
            ending = ending.after_publishing(published.problems)
            await self._store.amend_run(request.run, published=made, pull_request=url, **dict(ending))
        return published

    def _steps(
        self, key: str, spec: Spec, receipt: Receipt, verified: list[Verified], is_strangers: bool
    ) -> list[tuple[str, Step]]:
        to, steps = spec.publication or Publication(), list[tuple[str, Step]]()
        repository, secrets = to.repository or "", self._secrets(spec.site)

        def public(draft: PostDraft) -> PostDraft:
            return (drafts.without_output(draft, receipt) if is_strangers else draft).without(secrets)

        async def propose(branch: str, commit: str, draft: PostDraft) -> Post:
            found = await self._github.find_pull_request(repository, branch)
            if not found and spec.adds_to and spec.adds_to.name != branch:  # A person may have opened one.
                found = await self._github.find_pull_request(repository, spec.adds_to.name)
                branch = spec.adds_to.name if found else branch
            if found and found["state"] != "open":
                raise LoopwrightError(f"Its pull request is closed, and stays so: {found['html_url']}")
            mirror, api = self._mirrors.path(spec.site.repo), self._github.api()
            await asyncio.to_thread(push, spec.site.repo, mirror, commit, branch, api, spec.legacy.head)
            url = await self._github.put_pull_request(repository, branch, to.base, public(draft), found)
            return Post(kind="pull_request", url=url, branch=branch)

        async def file(draft: PostDraft) -> Post:
            return Post(kind="issue", url=await self._github.put_issue(repository, public(draft)))

        async def comment(number: int) -> Post:
            draft = public(drafts.comment(key, receipt))
            return Post(kind="comment", url=await self._github.put_comment(repository, number, draft))

        for branch, commit, draft in verified:
            if all(post.branch != branch for post in receipt.published):
                steps.append((branch, partial(propose, branch, commit, draft)))
        if to.issues:
            flakes = (drafts.flake(finding) for finding in receipt.failures if finding.kind == "flake")
            steps += [("an issue for a flake", partial(file, draft)) for draft in flakes]
        if to.comment_on:
            steps.append((f"a comment on #{to.comment_on}", partial(comment, to.comment_on)))
        return steps

    async def _branches(self, receipt: Receipt) -> list[str]:
        """List the run's branch, and those of a script's goals."""
        children = [await self._receipt(child.id) for child in receipt.children if child.status == "verified"]
        return [run.branch for run in (receipt, *children) if run and run.branch]

    async def _verified(self, spec: Spec, receipt: Receipt) -> list[Verified]:
        """Return each branch with its verified commit, whatever has been added to the branch since."""
        found, repository = [], (spec.publication and spec.publication.repository) or ""
        if receipt.status == "verified" and receipt.branch and receipt.commit:
            # The local branch takes another name if it is checked out, and the pull request's must not.
            post = spec.legacy.pull_request
            branch = (post and post.branch) or receipt.branch
            draft = await self._described(
                spec, Proposal(receipt, repository, issues=spec.issues, builds_on=spec.builds_on)
            )
            found.append(Verified(branch, receipt.commit, draft))
        for finding in receipt.failures:
            fix = await self._receipt(finding.run) if finding.run else None
            if fix and fix.status == "verified" and finding.branch and fix.commit and not fix.discarded:
                draft = await self._described(spec, Proposal(fix, finding=drafts.describe(finding)))
                found.append(Verified(finding.branch, fix.commit, draft))
            elif not fix and finding.branch:
                commit = await asyncio.to_thread(unmerged_tip, receipt.repo, finding.branch)
                if commit:
                    found.append(Verified(finding.branch, commit, drafts.rollback(finding)))
        return found

    async def _described(self, spec: Spec, proposal: Proposal) -> PostDraft:
        proposal = await completed(proposal, self._mirrors, spec.site.repo)
        return await asyncio.to_thread(pull_request, proposal, list(self._secrets(spec.site)))

    async def _receipt(self, run_id: str) -> Receipt | None:
        key = await self._store.find_run(run_id)
        return await self._store.receipt(key) if key else None


def build_activities(shared: SharedAdapters) -> list[object]:
    return [PublishActivities(shared)]
