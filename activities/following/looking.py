"""One look at a followed pull request. Every step is safe to repeat."""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from loopwright.activities.following.needs import Need, Needs
from loopwright.activities.following.rounds import Rounds
from loopwright.activities.runtime.defining import implements
from loopwright.activities.runtime.dependencies import SharedAdapters
from loopwright.activities.runtime.effects import Recorder
from loopwright.domain.common.base import Record
from loopwright.domain.common.errors import LoopwrightError, Unavailable
from loopwright.domain.common.text import digest
from loopwright.domain.runs.spec import Spec
from loopwright.features.following.io.pull_requests import PullRequests
from loopwright.features.following.logic import limits, replies
from loopwright.features.following.logic.payloads import Pull
from loopwright.features.following.schema.follower import Ending, Follower
from loopwright.features.following.schema.workflow import LOOK_AT_PULL_REQUEST, LookInput, LookResult
from loopwright.features.publishing.io.fates import record_pull_request
from loopwright.features.publishing.logic import GitHubBusy

_TRIES_FOR_LAST_REPLIES = 10
_CANCELLED = "A person cancelled it."

logger = logging.getLogger(__name__)


class FollowActivities:
    def __init__(self, shared: SharedAdapters) -> None:
        self._shared, self._store = shared, shared.store
        self._github = PullRequests(lambda: shared.current_settings().github_api)
        self._needs, self._rounds = Needs(shared, self._github), Rounds(shared)
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @implements(LOOK_AT_PULL_REQUEST)
    async def look_at_pull_request(self, look: LookInput) -> LookResult:
        async with self._locks[look.key]:  # A retry can begin while the first attempt still lives.
            follower = await self._store.result(look.key, Follower)
            spec, status = await self._store.spec(follower.root), follower.status
            before = follower.model_copy(deep=True)
            if not status.is_live and follower.is_watching(_now()) and not look.cancelled:
                await self._see_if_reopened(follower)
            if status.is_live:
                await self._look(follower, spec, look)
                await self._tell(follower, spec)
            if look.cancelled:
                follower.reopens_by = None
            if follower != before:
                await self._store.put_result(follower.key, follower)
        backoff = spec.options.backoff
        return LookResult(
            details=limits.details(status),
            wait=limits.pause(follower, _now(), backoff),
            least_wait=backoff,
            ended=None if follower.is_watching(_now()) else status,
        )

    async def _see_if_reopened(self, follower: Follower) -> None:
        if _now() >= follower.not_before:
            with _noting_faults(follower):
                pull = await self._github.pull(follower.repository, follower.number)
                if pull.state == "open" or pull.merged_at:
                    await self._record_fate(follower)
                    limits.revive(follower, _now())

    async def _look(self, follower: Follower, spec: Spec, look: LookInput) -> None:
        if look.woken:
            follower.quiet_since = _now()
        if look.cancelled:
            follower.ending = follower.ending or Ending(state="stopped", reason=_CANCELLED)
        await self._rounds.tend(follower)
        if _now() >= follower.not_before:
            follower.status.problem = ""
            await self._post_replies(follower)
        if _now() >= follower.not_before and not follower.ending:
            with _noting_faults(follower):
                await self._act_on_news(follower, spec)
        if _now() >= follower.status.until and not follower.round:
            follower.ending = follower.ending or Ending(state="stopped", reason=limits.OUT_OF_TIME)
        if (ending := follower.ending) and not follower.round:
            if ending.state != "stopped" and not ending.looks:
                with _noting_faults(follower):
                    await self._record_fate(follower)
            ending.looks += 1
            if not follower.outbox or look.cancelled or ending.looks > _TRIES_FOR_LAST_REPLIES:
                limits.end(follower, ending, _now(), spec.options.backoff)

    async def _act_on_news(self, follower: Follower, spec: Spec) -> None:
        pull = await self._github.pull(follower.repository, follower.number)
        if (pull.updated_at, pull.head.sha) != (follower.updated_at, follower.head):
            follower.quiet_since = _now()
        follower.updated_at, follower.head, follower.base = pull.updated_at, pull.head.sha, pull.base.ref
        newest = await self._rounds.newest_run(follower)
        if pull.state != "open":
            follower.ending = (
                Ending(state="merged", reason="The pull request was merged.")
                if pull.merged_at
                else Ending(state="closed", reason="The pull request was closed without a merge.")
            )
        elif newest.discarded:
            follower.ending = Ending(state="stopped", reason="Its result was discarded.")
        elif newest.ended and not follower.round and (need := await self._needs.next(follower, spec, pull)):
            await self._meet(follower, spec, pull, need)

    async def _record_fate(self, follower: Follower) -> None:
        """This comes after the last round has ended, since a chain's fate is kept with its newest run."""
        if follower.run and (key := await self._store.find_run(follower.run)):
            pull = await self._github.pull_request(follower.repository, follower.number)
            await record_pull_request(self._store, self._shared.mirrors.home, key, pull, self._github.api())

    async def _meet(self, follower: Follower, spec: Spec, pull: Pull, need: Need) -> None:
        if not (bound := limits.bound_reached(follower, _now())):
            await self._rounds.begin(follower, spec, pull, need)
            return
        # The requests stay unhandled, so that `resume` takes them up.
        waiting = await self._needs.requests(follower)
        threads = [point.thread for request in waiting for point in request.points]
        follower.outbox += replies.at_a_bound(threads)
        follower.ending = Ending(state="stopped", reason=f"{bound} It has left {need.about} to you.")

    async def _post_replies(self, follower: Follower) -> None:
        """A reply that GitHub refuses holds up no other, but in an outage the rest wait too."""
        began, place = follower.not_before, (follower.repository, follower.number)
        for reply in list(follower.outbox):
            with _noting_faults(follower):
                if reply.to.root is None:
                    await self._github.put_comment(*place, replies.as_post(reply))
                else:
                    await self._github.put_reply(*place, reply.to.root, replies.as_post(reply))
                follower.outbox.remove(reply)
            if follower.not_before != began:
                return

    async def _tell(self, follower: Follower, spec: Spec) -> None:
        """Notify the owner that following has ended, or of a fault that will not pass by itself."""
        status = follower.status
        if not (news := follower.news):
            return
        run = await self._store.status(follower.root)
        state = "needs you" if status.is_live else "has ended"
        lines = [status.pull_request, news, f"Used: {status.usage}", status.next_step(run.id)]

        async def job(_interrupted: bool) -> Recorder[Record]:
            title, body = f"loopwright {run.id}: following {state}", "\n".join(filter(None, lines))
            for problem in await self._shared.notifier.send(title, body, spec.options.backoff):
                logger.warning("%s", problem)
            return lambda _: Record()

        since = "" if status.is_live else follower.updated_at  # It may be closed more than once.
        key = f"{follower.key}/notice/{digest(news, status.until, follower.head, since)}"
        await self._shared.effects.once(key, follower.key, Record, job)
        follower.news = ""


@contextlib.contextmanager
def _noting_faults(follower: Follower) -> Iterator[None]:
    """Wait out any fault of GitHub's, a revoked token too, since the owner can mend that meanwhile."""
    try:
        yield
    except Unavailable:
        raise
    except GitHubBusy as error:
        follower.status.problem, follower.not_before = str(error), _now() + timedelta(seconds=error.seconds)
    except LoopwrightError as error:
        follower.status.problem = follower.news = str(error)
    except Exception as error:  # A failed workflow would end the following, and tell nobody.
        logger.exception("Could not look at the pull request")
        follower.status.problem = follower.news = (
            f"A look failed ({type(error).__name__}); see the worker's log."
        )


def _now() -> datetime:
    return datetime.now(UTC)
