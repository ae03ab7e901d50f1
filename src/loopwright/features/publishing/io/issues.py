"""Fetches the issue that a goal names. The worker does this, since it has the token."""

import asyncio
from pathlib import Path
from typing import Any

from loopwright.adapters.git.command import Git
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import one_line
from loopwright.domain.runs.spec import Spec
from loopwright.features.publishing.io.github import GitHub
from loopwright.features.publishing.io.remote import has_github_token
from loopwright.features.publishing.logic import GitHubBusy
from loopwright.features.publishing.logic.issues import read_issue, repository_of
from loopwright.features.publishing.schema.issues import Issue, IssueName
from loopwright.features.publishing.schema.posts import repository_in

_RETRIES = 2
_LONGEST_WAIT = 5.0  # Somebody is waiting for the run to start.


async def fetch_issue(github: GitHub, spec: Spec, name: IssueName) -> Issue:
    publishes_to = spec.request.publish.repository if spec.request.publish else None
    remotes = await asyncio.to_thread(repositories_of, spec.site.repo, github.api(), publishes_to)
    repository = repository_of(name, remotes, github.api())
    label = f"{repository}#{name.number}"
    try:
        found = await _patiently(github, repository, name.number, spec.options.backoff)
    except LoopwrightError as error:
        hint = " The worker has no token: set GITHUB_TOKEN, then run `loopwright up --restart`."
        raise LoopwrightError(
            f"Could not read {label}. {error}{'' if has_github_token() else hint}"
        ) from None
    if not isinstance(found.get("title"), str):
        raise LoopwrightError("The answer was not GitHub's. Check `github_api`.")
    if "pull_request" in found:
        raise LoopwrightError(f"{label} is a pull request. `loopwright verify --ref BRANCH` judges one.")
    if found.get("number") != name.number:
        raise LoopwrightError(f"{label} has moved to {one_line(str(found.get('html_url')), 200)}. Give that.")
    if found.get("state") != "open":
        raise LoopwrightError(f"{label} is closed. Reopen it, or write out what is still wanted as the goal.")
    return read_issue(repository, name.number, found["title"], found.get("body"))


async def _patiently(github: GitHub, repository: str, number: int, backoff: float) -> dict[str, Any]:
    for _ in range(_RETRIES):
        try:
            return await github.issue(repository, number)
        except GitHubBusy as error:
            if error.seconds > _LONGEST_WAIT:
                raise
            await asyncio.sleep(min(max(error.seconds, backoff), _LONGEST_WAIT))
    return await github.issue(repository, number)


def repositories_of(repo: str, api: str, publishes_to: str | None) -> list[str]:
    """List the repositories on GitHub that the run may take an issue from, the one it publishes to first."""
    git = Git.as_user(Path(repo))
    remotes = sorted(git("remote").splitlines(), key=lambda remote: remote != "origin")
    named = (repository_in(git.attempt("config", f"remote.{each}.url") or "", api) for each in remotes)
    return [each for each in (publishes_to, *named) if each]
