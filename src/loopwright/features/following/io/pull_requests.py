"""The calls of GitHub's API by which a pull request is followed."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.following.logic.payloads import Check, Discussion, Pull
from loopwright.features.publishing.io.github import GitHub
from loopwright.features.publishing.logic import PostDraft

M = TypeVar("M", bound=BaseModel)


class PullRequests(GitHub):
    async def pull(self, repository: str, number: int) -> Pull:
        return _read(Pull, await self.pull_request(repository, number))

    async def discussion(self, repository: str, number: int) -> Discussion:
        """Reviews are listed first, so that one submitted meanwhile is not seen without its comments."""
        posts = {
            "reviews": await self._list(f"/repos/{repository}/pulls/{number}/reviews"),
            "inline": await self._list(f"/repos/{repository}/pulls/{number}/comments"),
            "comments": await self._list(f"/repos/{repository}/issues/{number}/comments"),
        }
        return _read(Discussion, posts)

    async def checks(self, repository: str, commit: str) -> list[Check]:
        """Return the newest result of each check run and commit status."""
        path = f"/repos/{repository}/commits/{commit}"
        runs = await self._list(f"{path}/check-runs", "check_runs")
        statuses = await self._list(f"{path}/status", "statuses")
        return [*map(_check_run, runs), *map(_status, statuses)]

    async def rerun_failed_jobs(self, repository: str, commit: str, jobs: list[Check]) -> bool:
        """Return False if it is too early: a workflow run ends a moment after its last job."""
        path, suites = f"/repos/{repository}/actions/runs", {job.suite for job in jobs}
        runs = await self._list(path, "workflow_runs", head_sha=commit)
        theirs = [run for run in runs if run.get("check_suite_id") in suites]
        if any(run.get("status") != "completed" for run in theirs):
            return False
        for run in theirs:
            await self._send("POST", f"{path}/{run['id']}/rerun-failed-jobs", {})
        return True

    async def log(self, repository: str, check: Check, size: int) -> str:
        """A job of Actions has the id of its check run. The text is untrusted."""
        return await self.job_log(repository, check.id, size) if check.is_job else check.text[:size]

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


def _status(status: dict[str, Any]) -> Check:
    result = None if status.get("state") == "pending" else status.get("state")
    fields = {"name": status.get("context"), "result": result, "text": status.get("description") or ""}
    return _read(Check, status | fields)


def _read(shape: type[M], answer: dict[str, Any]) -> M:
    try:
        return shape.model_validate(answer)
    except ValidationError:
        raise LoopwrightError("The answer was not GitHub's. Check `github_api`.") from None
