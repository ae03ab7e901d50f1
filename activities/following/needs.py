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
from loopwright.features.publishing.io.github import GitHubRefused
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
        try:
            discussion = await self._github.discussion(follower.repository, follower.number)
        except GitHubRefused as error:
            _note_problem(follower, f"Reviews cannot be read. {error}")
            return []
        found = reviews.open_requests(discussion, set(follower.handled))
        may_write = await self._may_write(follower, {each.author for each in found})
        follower.handled += [post for it in found if may_write.get(it.author) is False for post in it.posts]
        return [each for each in found if may_write.get(each.author)]

    async def _may_write(self, follower: Follower, logins: set[str]) -> dict[str, bool]:
        """Leave out anyone of whom GitHub will not tell. Their words wait, and hold up nothing else."""
        told, refusal = {}, None
        for login in sorted(logins):
            try:
                told[login] = await self._github.may_write(follower.repository, login)
            except GitHubRefused as error:
                refusal = refusal or error
        if refusal:
            _note_problem(follower, f"A comment waits until its author's permission is known. {refusal}")
        return told

    async def _review(self, follower: Follower, request: reviews.Request) -> Need:
        points = request.points
        for number, point in enumerate(points, follower.numbered + 1):
            point.thread.number = number
        told = await self._may_write(follower, {it.person for point in points for it in point.earlier})
        writers = {login for login, may_write in told.items() if may_write}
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
        checks, refusal = await self._github.checks(follower.repository, head)
        if refusal:
            _note_problem(follower, f"CI cannot be read. {refusal}")
        has_passed = checks and all(each.result and not each.has_failed for each in checks)
        if red.head == head and red.reran and has_passed:
            follower.status.reason = f"CI failed at {head[:12]}, and passed when run again: a flake."
        _report_what_stays_red(follower, checks)
        failed = [it for it in checks if it.has_failed and ci.name_of(head, it) not in follower.handled]
        _excuse(follower, [(each, "needs a person") for each in failed if ci.needs_a_person(each)])
        if not (failed := [each for each in failed if not ci.needs_a_person(each)]):
            return None
        if red.head != head:
            follower.ci, follower.quiet_since = (red := RedCi(head=head, since=now)), now
        if not ci.is_settled(checks, red, now, spec.options.backoff):
            return None
        on_base = await self._on_base(follower, pull, {each.name for each in failed})
        is_overdue = ci.is_overdue(red, now, spec.options.backoff)
        if not (is_overdue or all(each.result for each in on_base)):
            return None
        at_base = [each for each in on_base if each.has_failed]
        jobs = [each for each in failed if each.is_job and each.name not in {it.name for it in at_base}]
        is_too_late = red.has_had_rerun or is_overdue
        if jobs and spec.options.flaky_reruns and not is_too_late:
            await self._rerun(follower, jobs)
            return None
        if not (logs := await self._logs_of_our_failures(follower, spec, failed[:_MOST_CHECKS], at_base)):
            return None
        return Need(
            "ci",
            f"failed CI at {head[:12]}",
            [*(ci.name_of(head, it) for it in failed), *(_tried(head, check) for check, _ in logs)],
            feedback=render("red_ci", commit=head[:12]),
            context=render("red_ci_logs", commit=head[:12], logs=logs),
        )

    async def _on_base(self, follower: Follower, pull: Pull, names: set[str]) -> list[Check]:
        """CI tests a merge with the base's tip, but `base.sha` is the tip as of the last push to the head."""
        tip, found = await self._github.tip(follower.repository, pull.base.ref), []
        for commit in dict.fromkeys((tip, pull.base.sha)):
            checks, _ = await self._github.checks(follower.repository, commit)
            found += [each for each in checks if each.name in names]
        return found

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
        self, follower: Follower, spec: Spec, failed: list[Check], at_base: list[Check]
    ) -> list[tuple[Check, str]]:
        """Return each failure that the change may have caused, with its log. The owner hears of the rest."""
        repository, size = follower.repository, _LOGS // len(failed) - 300
        ours, excused = [], []
        for check in failed:
            log = await self._github.log(repository, check, size)
            before = [await self._github.log(repository, it, size) for it in at_base if it.name == check.name]
            if excuse := ci.excuse(log, before):
                excused.append((check, excuse))
            else:
                ours.append((check, mask(log, self._secrets(spec.site))))
        _excuse(follower, excused)
        return ours


def _excuse(follower: Follower, excused: list[tuple[Check, str]]) -> None:
    if excused:
        follower.handled += [ci.name_of(follower.head, check) for check, _ in excused]
        said = (f"The check {one_line(check.name, 80)} {excuse}." for check, excuse in excused)
        follower.status.reason = " ".join(said)
        _add_news(follower, follower.status.reason)


def _tried(head: str, check: Check) -> str:
    """This is among the handled from the end of the check's round until the owner has been told."""
    return f"tried:{ci.name_of(head, check)}"


def _report_what_stays_red(follower: Follower, checks: list[Check]) -> None:
    """A round that leaves the head as it was cannot have mended CI, even if it was verified."""
    marks = {_tried(follower.head, each): each.name for each in checks if each.has_failed}
    if names := [one_line(name, 80) for mark, name in marks.items() if mark in follower.handled]:
        follower.handled = [each for each in follower.handled if each not in marks]
        news = (
            f"CI is still red at {follower.head[:12]} ({', '.join(names)}), since its round pushed nothing."
        )
        follower.status.reason = f"{news} {follower.status.reason}"
        _add_news(follower, follower.status.reason)


def _note_problem(follower: Follower, problem: str) -> None:
    follower.status.problem = problem
    _add_news(follower, problem)


def _add_news(follower: Follower, news: str) -> None:
    if news not in follower.news:
        follower.news = f"{follower.news} {news}".strip()
