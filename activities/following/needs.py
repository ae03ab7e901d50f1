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
        head, now, red = pull.head.sha, datetime.now(UTC), follower.ci
        checks = await self._github.checks(follower.repository, head)
        if red.head == head and red.reran and all(each.result and not each.has_failed for each in checks):
            follower.status.reason = f"CI failed at {head[:12]}, and passed when run again: a flake."
        failed = [it for it in checks if it.has_failed and ci.name_of(head, it) not in follower.handled]
        if not failed:
            return None
        if red.head != head:
            follower.ci, follower.quiet_since = (red := RedCi(head=head, since=now)), now
        if not ci.is_settled(checks, red, now, spec.options.backoff):
            return None
        on_base = await self._github.checks(follower.repository, pull.base.sha)
        at_base = {each.name: each for each in on_base if each.has_failed}
        jobs = [each for each in failed if each.is_job and each.name not in at_base]
        is_too_late = red.has_had_rerun or ci.is_overdue(red, now, spec.options.backoff)
        if jobs and spec.options.flaky_reruns and not is_too_late:
            await self._rerun(follower, jobs)
            return None
        if not (logs := await self._logs_of_our_failures(follower, spec, failed[:_MOST_CHECKS], at_base)):
            return None
        return Need(
            "ci",
            f"failed CI at {head[:12]}",
            [ci.name_of(head, check) for check in failed],
            feedback=render("red_ci", commit=head[:12]),
            context=render("red_ci_logs", commit=head[:12], logs=logs),
        )

    async def _rerun(self, follower: Follower, jobs: list[Check]) -> None:
        """Test for a flake, which passes and fails with no change. Only CI itself can show that of CI."""
        before, now = follower.ci, datetime.now(UTC)
        follower.ci = RedCi(head=before.head, since=now, has_had_rerun=True, reran=[job.id for job in jobs])
        await self._store.put_result(follower.key, follower)  # A crash must not ask for a second rerun.
        try:
            if await self._github.rerun_failed_jobs(follower.repository, before.head, jobs):
                follower.status.reason = (
                    f"CI failed at {before.head[:12]}, and runs again to test for a flake."
                )
            else:
                follower.ci = before
        except GitHubBusy:
            follower.ci = before
            raise
        except LoopwrightError:  # The token may only read actions, so the one failure has to do.
            follower.ci.reran = []

    async def _logs_of_our_failures(
        self, follower: Follower, spec: Spec, failed: list[Check], at_base: dict[str, Check]
    ) -> list[tuple[Check, str]]:
        """Return each failure that the change may have caused, with its log. The owner hears of the rest."""
        repository, size = follower.repository, _LOGS // len(failed) - 300
        ours, excused = [], dict[str, str]()
        for check in failed:
            log, before = await self._github.log(repository, check, size), at_base.get(check.name)
            if excuse := ci.excuse(log, await self._github.log(repository, before, size) if before else None):
                name = ci.name_of(follower.head, check)
                excused[name] = f"The check {one_line(check.name, 80)} {excuse}."
            else:
                ours.append((check, mask(log, self._secrets(spec.site))))
        if excused:
            follower.handled += excused
            follower.status.reason = follower.news = " ".join(excused.values())
        return ours
