"""GitHub's REST API. Each write first looks for what an earlier try posted, so a retry is safe."""

import asyncio
import contextlib
import functools
import re
import ssl
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx2

from loopwright.domain.common.base import parse
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.secrets import mask
from loopwright.domain.common.text import one_line, plural, printable
from loopwright.features.publishing.io.remote import github_token, has_github_token
from loopwright.features.publishing.logic import GitHubBusy, PostDraft
from loopwright.features.publishing.schema.posts import Publication

LONGEST_LOGS = 90_000

_MOST_JOBS = 10
_MOST_PAGES, _PAGE_SIZE = 100, 100
_PAGES_KEPT = 2000
_LOG_SECONDS = 120
_NO_DRAFTS = "draft pull requests are not supported"  # Only this error tells us so.
_TIMESTAMP = re.compile(r"^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z ?", re.MULTILINE)
_HEADERS = {"Accept": "application/vnd.github+json", "User-Agent": "loopwright", "Cache-Control": "no-cache"}
_HINTS = {
    401: "Give the worker a valid GITHUB_TOKEN, with `loopwright up --restart`.",
    403: "Check the token's permissions.",
    404: "Check that it exists, and that the token may see it.",
}


class GitHubRefused(LoopwrightError):
    """An error status that trying again will not change."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class _Page(NamedTuple):
    etag: str
    body: Any
    has_next: bool


class GitHub:
    """`api` returns the API's URL. A transient fault raises `GitHubBusy`, and the caller retries."""

    def __init__(self, api: Callable[[], str]) -> None:
        self.api = api
        self._known: OrderedDict[tuple[str, str], _Page] = OrderedDict()

    async def find_pull_request(self, repository: str, branch: str) -> dict[str, Any] | None:
        """Return the branch's open pull request, or else its newest."""
        head = f"{repository.partition('/')[0]}:{branch}"
        found = await self._list(f"/repos/{repository}/pulls", head=head, state="all")
        return min(found, key=lambda pull: pull["state"] != "open", default=None)

    async def put_pull_request(
        self, repository: str, branch: str, base: str | None, draft: PostDraft, found: dict[str, Any] | None
    ) -> str:
        """Open a pull request or update ours. Its title, and a description by a person, are left alone."""
        path = f"/repos/{repository}/pulls"
        if found is None:
            base = base or (await self._send("GET", f"/repos/{repository}"))["default_branch"]
            fields = {"title": draft.title, "body": draft.body, "head": branch, "base": base}
            try:
                found = await self._send("POST", path, fields | {"draft": True})
            except LoopwrightError as error:
                if _NO_DRAFTS not in str(error).lower():
                    raise
                found = await self._send("POST", path, fields | {"title": f"Draft: {draft.title}"})
        elif draft.is_posted_as(found["body"]) and found["body"] != draft.body:
            await self._send("PATCH", f"{path}/{found['number']}", {"body": draft.body})
        return str(found["html_url"])

    async def issue(self, repository: str, number: int) -> dict[str, Any]:
        """A public repository's issue needs no token."""
        path = f"/repos/{repository}/issues/{number}"
        async with self._client(path, anonymous=not has_github_token()) as client:
            return dict((await client.get(path)).json())

    async def labelled_issues(self, repository: str, label: str) -> list[dict[str, Any]]:
        """Return the open issues, oldest first. As on GitHub, `a,b` asks for both labels."""
        if not (wanted := {name.strip().casefold() for name in label.split(",")} - {""}):
            raise LoopwrightError("The label is empty. Name one, as in --issues loopwright.")
        found = await self._list(f"/repos/{repository}/issues", public=True, state="open", labels=label)
        issues = {each["number"]: each for each in found if "pull_request" not in each}  # Pages may overlap.
        return [issue for _, issue in sorted(issues.items()) if wanted <= _labels(issue)]

    async def open_pull_requests(self, repository: str) -> list[dict[str, Any]]:
        return await self._list(f"/repos/{repository}/pulls", public=True, state="open")

    async def pull_request(self, repository: str, number: int) -> dict[str, Any]:
        return await self._send("GET", f"/repos/{repository}/pulls/{number}")

    async def put_issue(self, repository: str, draft: PostDraft) -> str:
        path = f"/repos/{repository}/issues"
        issues = [each for each in await self._list(path, state="open") if "pull_request" not in each]
        found = await self._posted(repository, draft, issues)
        found = found or await self._send("POST", path, {"title": draft.title, "body": draft.body})
        return str(found["html_url"])

    async def put_comment(self, repository: str, number: int, draft: PostDraft) -> str:
        path = f"/repos/{repository}/issues/{number}/comments"
        found = await self._posted(repository, draft, await self._list(path))
        if found is None:
            found = await self._send("POST", path, {"body": draft.body})
        elif found["body"] != draft.body:
            comment_path = f"/repos/{repository}/issues/comments/{found['id']}"
            await self._send("PATCH", comment_path, {"body": draft.body})
        return str(found["html_url"])

    async def job_logs(self, repository: str, workflow_run: int) -> str:
        """Return the end of each failed job's log. The text is untrusted: anyone may have written it."""
        parse(Publication, repository=repository)
        jobs = await self._list(f"/repos/{repository}/actions/runs/{int(workflow_run)}/jobs", "jobs")
        failed = [job for job in jobs if job["conclusion"] in ("failure", "timed_out")]
        shown, parts = failed[:_MOST_JOBS], []
        for job in shown:
            log = await self.job_log(repository, job["id"], LONGEST_LOGS // len(shown) - 200)
            parts.append(f"== Job {one_line(job['name'])} ==\n{log}")
        if len(failed) > len(shown):
            parts.append(f"Left out: {plural(len(failed) - len(shown), 'failed job')}.")
        return mask("\n\n".join(parts), [github_token()])[:LONGEST_LOGS]

    async def job_log(self, repository: str, job: int, size: int) -> str:
        try:
            return await self._tail(repository, job, size)
        except GitHubBusy:
            raise
        except LoopwrightError as error:  # GitHub deletes old logs.
            return f"The log could not be read. {error}"

    async def may_write(self, repository: str, login: str) -> bool:
        """Tell whether the person may push. The role `maintain` comes as `write`, and `triage` as `read`."""
        path = f"/repos/{repository}/collaborators/{quote(login, safe='')}/permission"
        try:
            return bool(login) and (await self._send("GET", path)).get("permission") in ("admin", "write")
        except GitHubRefused as error:
            if error.status != 404:
                raise
        # The 404 is about the person, unless the token cannot see the repository at all.
        await self._send("GET", f"/repos/{repository}")
        return False

    async def _posted(
        self, repository: str, draft: PostDraft, posts: list[dict[str, Any]]
    ) -> dict[str, Any] | None:
        """Find our post. Anyone can copy a marker, so only an app's, this token's or a writer's counts."""
        for post in (each for each in posts if draft.is_posted_as(each.get("body"))):
            author = post.get("user") or {}
            login = author.get("login", "")
            if author.get("type") == "Bot" or login == await self._login():
                return post
            if await self._is_known_to_write(repository, login):
                return post
        return None

    async def _is_known_to_write(self, repository: str, login: str) -> bool:
        try:
            return await self.may_write(repository, login)
        except GitHubBusy:
            raise
        except LoopwrightError:  # A token that may only comment is not told.
            return False

    async def _login(self) -> str | None:
        try:
            return str((await self._send("GET", "/user"))["login"])
        except GitHubBusy:
            raise
        except LoopwrightError:  # An app's token has no user.
            return None

    async def _tail(self, repository: str, job: int, size: int) -> str:
        path, tail = f"/repos/{repository}/actions/jobs/{job}/logs", b""
        async with (
            self._client(path) as client,
            asyncio.timeout(_LOG_SECONDS),
            client.stream("GET", path) as log,
        ):
            async for chunk in log.aiter_bytes():
                tail = (tail + chunk)[-4 * size :]
        return mask(printable(_TIMESTAMP.sub("", tail.decode(errors="replace"))), [github_token()])[-size:]

    async def _list(
        self, path: str, field: str = "", *, poll: bool = False, public: bool = False, **query: str
    ) -> list[dict[str, Any]]:
        """Only a `poll` trusts the pages that it knows. Whether to post is decided on a whole answer."""
        found: list[dict[str, Any]] = []
        async with self._client(path, anonymous=public and not has_github_token()) as client:
            for number in range(1, _MOST_PAGES + 1):
                page = await self._get(client, path, {**query, "per_page": _PAGE_SIZE, "page": number}, poll)
                items = page.body[field] if field else page.body
                found += items
                # A full last page is "not modified" even when another has come after it.
                if not page.has_next and len(items) < _PAGE_SIZE:
                    return found
        raise LoopwrightError(f"GitHub has over {_MOST_PAGES} pages of {path}, too many to look through.")

    async def _send(self, method: str, path: str, fields: dict[str, Any] | None = None) -> dict[str, Any]:
        async with self._client(path) as client:
            if method == "GET":
                return dict((await self._get(client, path, {}, True)).body)
            answer = await client.request(method, path, json=fields)
            return dict(answer.json() if answer.content else {})

    async def _get(self, client: httpx2.AsyncClient, path: str, query: dict[str, Any], poll: bool) -> _Page:
        """A `poll` asks only for what has changed, since the rate limit does not count an answer of 304."""
        key = f"{client.base_url}{path}", str(query)
        page = self._known.get(key) if poll else None
        answer = await client.get(path, params=query, headers={"If-None-Match": page.etag} if page else {})
        if not (page and answer.status_code == 304):
            page = _Page(answer.headers.get("etag", ""), answer.json(), "next" in answer.links)
        self._known.pop(key, None)
        if page.etag:
            self._known[key] = page
        if len(self._known) > _PAGES_KEPT:
            self._known.popitem(last=False)
        return page

    @contextlib.asynccontextmanager
    async def _client(self, path: str, anonymous: bool = False) -> AsyncIterator[httpx2.AsyncClient]:
        """Yield a client that raises on an error status. No error names the token or the server."""
        token = "" if anonymous else github_token()

        async def check(response: httpx2.Response) -> None:
            if response.is_error:
                await response.aread()
                raise _failure(path, response, token)

        try:
            async with httpx2.AsyncClient(
                base_url=self.api(),
                headers=_HEADERS | ({"Authorization": f"token {token}"} if token else {}),
                timeout=30,
                verify=_tls_context(),
                follow_redirects=True,  # A log is on another host, to which httpx2 does not send the token.
                event_hooks={"response": [check]},
            ) as client:
                yield client
        except (httpx2.HTTPError, TimeoutError):
            raise GitHubBusy("GitHub could not be reached. Check the network, and `github_api`.") from None
        except (ValueError, KeyError, TypeError):
            raise LoopwrightError("The answer was not GitHub's. Check `github_api`.") from None


@functools.cache
def _tls_context() -> ssl.SSLContext:
    """Making one takes 30 ms, and a follower makes several requests at each look."""
    return httpx2.create_ssl_context()


def _labels(issue: dict[str, Any]) -> set[str]:
    return {(each if isinstance(each, str) else each["name"]).casefold() for each in issue["labels"]}


def _message(response: httpx2.Response) -> str:
    try:
        body = response.json()
        return "; ".join((body["message"], *map(_detail, body.get("errors") or [])))
    except (ValueError, KeyError, TypeError, AttributeError):
        return ""


def _detail(error: str | dict[str, str]) -> str:
    """GitHub gives a sentence, or an object that is sure to hold only `code`."""
    if isinstance(error, str):
        return error
    return error.get("message") or f"{error.get('field', '')} {error['code']}".strip()


def _rate_limit_wait(headers: httpx2.Headers) -> float | None:
    """Return the seconds that GitHub asks us to wait, or None if there is no rate limit."""
    if "retry-after" in headers:
        return int(headers["retry-after"])
    if headers.get("x-ratelimit-remaining") != "0":
        return None
    return max(0, int(headers["x-ratelimit-reset"]) - time.time()) if "x-ratelimit-reset" in headers else 60


def _failure(path: str, response: httpx2.Response, token: str) -> LoopwrightError:
    status, message = response.status_code, _message(response)
    if status in (403, 429) and (wait := _rate_limit_wait(response.headers)) is not None:
        return GitHubBusy("GitHub's rate limit is used up.", wait + 1)
    detail = f" ({one_line(mask(message, [token]), 300)})" if message else ""
    text = f"GitHub answered {status} for {path}{detail}."
    if status == 429 or "rate limit" in message:
        return GitHubBusy(text, 60)  # GitHub asks for at least a minute when it names no time.
    if status >= 500 or "already exists" in message:
        return GitHubBusy(text)
    return GitHubRefused(f"{text} {_HINTS.get(status, '')}".strip(), status)
