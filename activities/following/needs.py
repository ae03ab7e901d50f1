"""Finds what a pull request needs next: an answer to a review, a merge of its base, or a mended check."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from loopwright.activities.runtime.dependencies import SharedAdapters
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.secrets import mask
from loopwright.domain.common.text import clip, one_line
from loopwright.domain.runs.requests import MAX_TEXT
from loopwright.domain.runs.spec import Spec
from loopwright.features.following.io.pull_requests import PullRequests
from loopwright.features.following.logic import ci, reviews
from loopwright.features.following.logic.payloads import Check, Pull
from loopwright.features.following.schema.follower import Follower, RedCi, Thread
from loopwright.features.publishing.logic import GitHubBusy
from loopwright.prompts import render

_MOST_CHECKS = 10
_LOGS = MAX_TEXT // 2  # The rest is for the outside text that the first run had.


@dataclass(frozen=True)
class Need:
    cause: Literal["review", "ci", "conflict"]
    about: str
    """This names it in a sentence, in no words of an outsider's."""
    settles: list[str]
    feedback: str | None = None
    context: str = ""
    threads: list[Thread] = field(default_factory=list)


class Needs:
    def __init__(self, shared: SharedAdapters, github: PullRequests) -> None:
        self._store, self._secrets, self._github = shared.store, shared.secrets, github

    async def next(self, follower: Follower, spec: Spec, pull: Pull) -> Need | None:
        """A review comes first, since its revision has CI run anew. CI does not run during a conflict."""
        if waiting := await self.requests(follower):
            return await self._review(follower, waiting[0])
        head = pull.head.sha
        if head == follower.replaced_head:
            return None
        if pull.mergeable is False and (name := f"conflict:{head}") not in follower.handled:
            return Need("conflict", "a conflict with the base", [name])
        return await self._red_ci(follower, spec, pull)

    async def requests(self, follower: Follower) -> list[reviews.Request]:
        """List what writers have asked. Others' posts count as handled, so each is asked about once."""
        discussion = await self._github.discussion(follower.repository, follower.number)
        found = reviews.open_requests(discussion, set(follower.handled))
        writers = await self._writers(follower, {each.author for each in found})
        follower.handled += [post for each in found if each.author not in writers for post in each.posts]
        return [each for each in found if each.author in writers]

    async def _writers(self, follower: Follower, logins: set[str]) -> set[str]:
        return {each for each in sorted(logins) if await self._github.may_write(follower.repository, each)}

    async def _review(self, follower: Follower, request: reviews.Request) -> Need:
        points = request.points
        for number, point in enumerate(points, follower.numbered + 1):
            point.thread.number = number
        writers = await self._writers(follower, {it.person for point in points for it in point.earlier})
        earlier = {point.thread.number: reviews.background(point, writers) for point in points}
        return Need(
            "review",
            f"a review by {one_line(request.author, 40)}",
            request.posts,
            feedback=clip(render("review", points=points), MAX_TEXT - 100),
            context=clip(render("review_threads", earlier=earlier), _LOGS),
            threads=[point.thread for point in points],
        )

    async def _red_ci(self, follower: Follower, spec: Spec, pull: Pull) -> Need | None:
        head, now = pull.head.sha, datetime.now(UTC)
        checks = await self._github.checks(follower.repository, head)
        failed = [it for it in checks if it.has_failed and ci.name_of(head, it) not in follower.handled]
        if not failed:
            if (
                follower.ci.head == head
                and follower.ci.reran
                and all(it.result == "success" for it in checks)
            ):
                follower.status.reason = f"CI failed at {head[:12]} and passed when run again: a flake."
            return None
        if follower.ci.head != head:
            follower.ci, follower.quiet_since = RedCi(head=head, since=now), now
        if not ci.is_settled(checks, follower.ci, now, spec.options.backoff):
            return None
        logs = await self._logs_of_our_failures(follower, spec, pull, failed)
        jobs = [check for check, _ in logs if check.is_job]
        if not logs or (spec.options.flaky_reruns and await self._rerun(follower, jobs)):
            return None
        return Need(
            "ci",
            f"failed CI at {head[:12]}",
            [ci.name_of(head, check) for check in failed],
            feedback=render("red_ci", commit=head[:12]),
            context=render("red_ci_logs", commit=head[:12], logs=logs),
        )

    async def _logs_of_our_failures(
        self, follower: Follower, spec: Spec, pull: Pull, failed: list[Check]
    ) -> list[tuple[Check, str]]:
        """Return each failure that the change may have caused, with its log. The owner hears of the rest."""
        repository, shown = follower.repository, failed[:_MOST_CHECKS]
        at_base = {
            it.name: it for it in await self._github.checks(repository, pull.base.sha) if it.has_failed
        }
        ours, size = [], _LOGS // len(shown) - 300
        for check in shown:
            log, before = await self._github.log(repository, check, size), at_base.get(check.name)
            base_log = await self._github.log(repository, before, size) if before else None
            # A fault of the CI machine may pass, so such a job first gets its rerun.
            awaits_rerun = check.is_job and spec.options.flaky_reruns and not follower.ci.reran and not before
            if not awaits_rerun and (excuse := ci.excuse(log, base_log)):
                follower.handled.append(ci.name_of(pull.head.sha, check))
                follower.status.reason = follower.news = f"The check {one_line(check.name, 80)} {excuse}."
            else:
                ours.append((check, mask(log, self._secrets(spec.site))))
        return ours

    async def _rerun(self, follower: Follower, jobs: list[Check]) -> bool:
        """Test for a flake, which passes and fails with no change. Tell whether a result is awaited."""
        red = follower.ci
        if red.reran or not jobs:
            return False
        red.reran, red.since = [job.id for job in jobs], datetime.now(UTC)
        follower.quiet_since = red.since
        follower.status.reason = f"CI failed at {red.head[:12]}, and is run again in case that is a flake."
        await self._store.put_result(follower.key, follower)  # A crash must not ask for a second rerun.
        try:
            await self._github.rerun_failed_jobs(follower.repository, red.head, {job.suite for job in jobs})
        except GitHubBusy:
            red.reran = []
            raise
        except LoopwrightError:  # The token may only read actions, so the one failure has to do.
            red.reran = [0]
        return True
