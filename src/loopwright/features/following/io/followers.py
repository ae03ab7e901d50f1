"""Starts, wakes and stops the workflows of followers and of their rounds."""

from datetime import UTC, datetime

from temporalio.client import Client

from loopwright.adapters.store.database import Store, Tx
from loopwright.adapters.store.locks import follower_lock
from loopwright.adapters.temporal.workflows import Workflows
from loopwright.domain.runs.requests import GoalRequest
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import RunStatus
from loopwright.features.following.logic.limits import renew
from loopwright.features.following.schema.follower import Follower, Following, Round, follower_key
from loopwright.features.following.schema.workflow import FOLLOW_WORKFLOW, WAKE, FollowInput
from loopwright.features.publishing.schema.posts import Post


class Followers:
    """Each method may be repeated, and raises `Unavailable` while the store or Temporal is away."""

    def __init__(self, store: Store, client: Client, task_queue: str) -> None:
        self._store, self._workflows = store, Workflows(client, task_queue)

    async def after_publishing(self, key: str, spec: Spec, run: RunStatus, posts: list[Post]) -> None:
        """Follow the run's pull requests if it asks for that, and wake a follower that waits for the run.

        One that has stopped stays so, since a revision only inherits the wish.
        """
        wanted = spec.publication and spec.publication.follow
        for post in (each for each in (*posts, spec.legacy.pull_request) if each and each.branch):
            await self.follow(key, spec, run, post, bool(wanted) and post in posts)

    async def follow(self, key: str, spec: Spec, run: RunStatus, post: Post, begins: bool = True) -> None:
        """Wake the pull request's follower. With `begins`, make one if it has none."""
        new = _follower(key, spec, run, post) if begins else None
        follower = await self._store.write_under(
            follower_lock(follower_key(post)), _stored, follower_key(post), new
        )
        if follower and follower.status.is_live:
            await self.start(follower)

    async def start(self, follower: Follower) -> None:
        """Start its workflow, or wake the one that runs."""
        summary = f"follow pull request {follower.number}"
        request = FollowInput(key=follower.key)
        await self._workflows.start(FOLLOW_WORKFLOW, request, follower.status.workflow_id, summary, WAKE)

    async def wake(self, follower: Follower) -> None:
        await self._workflows.signal(follower.status.workflow_id, WAKE)

    async def start_round(self, round: Round, summary: str) -> None:
        """The run is no child, whose result would bring the review's words into the follower's history."""
        request = GoalRequest.model_validate({"continues": round.continues, "stored": round.request})
        await self._workflows.start(request.workflow, request, round.id, summary)

    async def cancel(self, workflow_id: str) -> None:
        await self._workflows.cancel(workflow_id)


def _follower(key: str, spec: Spec, run: RunStatus, post: Post) -> Follower:
    assert spec.publication and spec.publication.repository and post.branch
    now, number = datetime.now(UTC), int(post.url.rpartition("/")[2])
    makers = {each.branch: each.run for each in run.failures} | {run.branch: run.id}
    status = Following(
        pull_request=post.url, max_rounds=0, budget=0, until=now, workflow_id=f"follow/{run.id}/{number}"
    )
    follower = Follower(
        key=follower_key(post),
        status=status,
        root=key,
        run=makers.get(post.branch),
        repository=spec.publication.repository,
        number=number,
        branch=post.branch,
        quiet_since=now,
        not_before=now,
    )
    renew(follower, spec.options, now)
    return follower


def _stored(tx: Tx, key: str, new: Follower | None) -> Follower | None:
    if new and not tx.results.get(key, Follower):
        tx.results.put(key, new)
    return tx.results.get(key, Follower)
