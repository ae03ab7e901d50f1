"""The calls of GitHub's API by which a pull request is followed."""

import contextlib
from typing import Any, TypeVar
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from loopwright.domain.common.base import Record
from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.following.logic.payloads import Check, Discussion, Pull
from loopwright.features.publishing.io.github import GitHub, GitHubRefused
from loopwright.features.publishing.logic import PostDraft

M = TypeVar("M", bound=BaseModel)


class _Commit(Record):
    sha: str


class _Branch(Record):
    commit: _Commit


class PullRequests(GitHub):
    async def pull(self, repository: str, number: int) -> Pull:
        return _read(Pull, await self.pull_request(repository, number))

    async def discussion(self, repository: str, number: int) -> Discussion:
        """Reviews are listed first, so that one submitted meanwhile is not seen without its comments."""
        posts = {
            "reviews": await self._list(f"/repos/{repository}/pulls/{number}/reviews", poll=True),
            "inline": await self._list(f"/repos/{repository}/pulls/{number}/comments", poll=True),
            "comments": await self._list(f"/repos/{repository}/issues/{number}/comments", poll=True),
        }
        author = (await self.pull(repository, number)).user
        return _read(Discussion, {**posts, "author": author.login if author else ""})

    async def tip(self, repository: str, branch: str) -> str:
        """Return the branch's commit, or else its name, which check runs and statuses take as well."""
        name = quote(branch, safe="")
        with contextlib.suppress(GitHubRefused):
            return _read(_Branch, await self._send("GET", f"/repos/{repository}/branches/{name}")).commit.sha
        return name

    async def checks(self, repository: str, commit: str) -> tuple[list[Check], str]:
        """Return the newest results from each source that answers, and the refusal that hides too much.

        A fine-grained token may not read check runs, so Actions is asked as well.
        """
        refusals: dict[str, GitHubRefused] = {}

        async def listed(path: str, field: str, **query: str) -> list[dict[str, Any]]:
            try:
                return await self._list(
                    f"/repos/{repository}/{path}", field, poll=True, public=False, **query
                )
            except GitHubRefused as error:
                refusals[field] = error
                return []

        checks = [*map(_check_run, await listed(f"commits/{commit}/check-runs", "check_runs"))]
        statuses = [*map(_status, await listed(f"commits/{commit}/status", "statuses"))]
        runs = await listed("actions/runs", "workflow_runs", head_sha=commit)
        newest = _newest_of_each_workflow(runs)
        replaced = {run.get("check_suite_id") for run in runs if run not in newest} - {None}
        found = {each.id: each for each in checks if each.suite not in replaced}
        for run in newest:
            whole = _of_actions(run, run, is_job=False)
            shown = [each for each in checks if each.suite == whole.suite]
            if whole.has_failed and not any(each.has_failed or not each.result for each in shown):
                listing = await listed(f"actions/runs/{whole.id}/jobs", "jobs")
                jobs = [_of_actions(job, run, is_job=True) for job in listing]
                found |= {each.id: each for each in jobs if each.has_failed} or {whole.id: whole}
            elif not shown:
                found[whole.id] = whole
        hidden = refusals.get("check_runs") if "workflow_runs" in refusals else None
        # A server that has only statuses hides nothing.
        is_blind = hidden and (hidden.status != 404 or "statuses" in refusals)
        return [*found.values(), *statuses], str(hidden) if is_blind else ""

    async def rerun_failed_jobs(self, repository: str, commit: str, jobs: list[Check]) -> bool:
        """Return False if it is too early: a workflow run ends a moment after its last job."""
        path, suites = f"/repos/{repository}/actions/runs", {job.suite for job in jobs}
        runs = await self._list(path, "workflow_runs", head_sha=commit)
        theirs = [run for run in runs if run.get("check_suite_id") in suites]
        if not theirs:
            raise LoopwrightError("No workflow run has these jobs.")
        if any(run.get("status") != "completed" for run in theirs):
            return False
        for run in theirs:
            await self._send("POST", f"{path}/{run['id']}/rerun-failed-jobs", {})
        return True

    async def log(self, repository: str, check: Check, size: int) -> str:
        """A job of Actions has the id of its check run. The text is untrusted."""
        with contextlib.suppress(GitHubRefused):  # GitHub deletes old logs.
            if check.is_job:
                return await self._tail(repository, check.id, size)
        return check.text[:size]

    async def put_reply(self, repository: str, number: int, root: int, draft: PostDraft) -> None:
        """Reply in a thread, unless an earlier try has, or the thread has been deleted."""
        path = f"/repos/{repository}/pulls/{number}/comments"
        comments = await self._list(path)
        if any(each["id"] == root for each in comments) and not await self._posted(
            repository, draft, comments
        ):
            await self._send("POST", f"{path}/{root}/replies", {"body": draft.body})


def _check_run(run: dict[str, Any]) -> Check:
    output = run.get("output") or {}
    fields = {
        "result": run.get("conclusion") if run.get("status") == "completed" else None,
        "is_job": (run.get("app") or {}).get("slug") == "github-actions",
        "suite": (run.get("check_suite") or {}).get("id"),
        "text": "\n\n".join(filter(None, map(output.get, ("title", "summary", "text")))),
    }
    return _read(Check, run | fields)


def _newest_of_each_workflow(runs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A workflow runs again on the same commit when, for example, the pull request is reopened."""
    oldest_first = sorted(runs, key=lambda run: run.get("id", 0))
    return [*{(it.get("workflow_id"), it.get("name"), it.get("event")): it for it in oldest_first}.values()]


def _of_actions(item: dict[str, Any], run: dict[str, Any], is_job: bool) -> Check:
    """`item` is the workflow run itself, or one of its jobs."""
    fields = {
        "name": item.get("name") or "workflow",
        "result": item.get("conclusion") if item.get("status") == "completed" else None,
        "is_job": is_job,
        "suite": run.get("check_suite_id"),
    }
    return _read(Check, item | fields)


def _status(status: dict[str, Any]) -> Check:
    result = None if status.get("state") == "pending" else status.get("state")
    fields = {"name": status.get("context"), "result": result, "text": status.get("description") or ""}
    return _read(Check, status | fields)


def _read(shape: type[M], answer: dict[str, Any]) -> M:
    try:
        return shape.model_validate(answer)
    except ValidationError:
        raise LoopwrightError("The answer was not GitHub's. Check `github_api`.") from None
