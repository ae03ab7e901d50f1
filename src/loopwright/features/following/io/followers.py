"""Starts, wakes and stops the workflows of followers and of their rounds."""

import contextlib
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from pydantic import BaseModel
from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from loopwright.adapters.store.database import Store, Tx
from loopwright.adapters.store.locks import follower_lock
from loopwright.domain.common.errors import Unavailable
from loopwright.domain.common.markdown import workflow_summary
from loopwright.domain.runs.context import TASK_TIMEOUT
from loopwright.domain.runs.requests import GoalRequest
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import RunStatus
from loopwright.features.following.logic.limits import renew
from loopwright.features.following.schema.follower import Follower, Following, Round, follower_key
from loopwright.features.following.schema.workflow import FOLLOW_WORKFLOW, WAKE, FollowInput
from loopwright.features.publishing.schema.posts import Post

_TIMEOUT, _SHORT_TIMEOUT = timedelta(seconds=15), timedelta(seconds=3)


class Followers:
    """Each method may be repeated, and raises `Unavailable` while the store or Temporal is away."""

    def __init__(self, store: Store, client: Client, task_queue: str) -> None:
        self._store, self._client, self._queue = store, client, task_queue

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
        await self._start(FOLLOW_WORKFLOW, request, follower.status.workflow_id, summary, start_signal=WAKE)

    async def wake(self, follower: Follower) -> None:
        with _unless_gone():
            handle = self._client.get_workflow_handle(follower.status.workflow_id)
            await handle.signal(WAKE, rpc_timeout=_SHORT_TIMEOUT)

    async def start_round(self, round: Round, summary: str) -> None:
        """The run is no child, whose result would bring the review's words into the follower's history."""
        request = GoalRequest.model_validate({"continues": round.continues, "stored": round.request})
        once = WorkflowIDReusePolicy.REJECT_DUPLICATE
        with contextlib.suppress(WorkflowAlreadyStartedError):
            await self._start(request.workflow, request, round.id, summary, reuse=once)

    async def cancel(self, workflow_id: str) -> None:
        with _unless_gone():
            await self._client.get_workflow_handle(workflow_id).cancel(rpc_timeout=_TIMEOUT)

    async def _start(
        self,
        workflow: str,
        request: BaseModel,
        id: str,
        summary: str,
        start_signal: str | None = None,
        reuse: WorkflowIDReusePolicy = WorkflowIDReusePolicy.ALLOW_DUPLICATE,
    ) -> None:
        with _explained():
            await self._client.start_workflow(
                workflow,
                request,
                id=id,
                id_reuse_policy=reuse,
                start_signal=start_signal,
                task_queue=self._queue,
                task_timeout=TASK_TIMEOUT,
                static_summary=workflow_summary(summary),
                rpc_timeout=_TIMEOUT,
            )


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


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        raise Unavailable(f"Temporal said: {error}. Try again, or `loopwright doctor`.") from None


@contextlib.contextmanager
def _unless_gone() -> Iterator[None]:
    with _explained():
        try:
            yield
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
