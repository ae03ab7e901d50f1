"""Reads the GitHub token, and pushes to and fetches from the repository's remote."""

import base64
import os
import re
from pathlib import Path

from loopwright.adapters.git.command import Git, GitError
from loopwright.adapters.git.lfs import push_objects, uses_lfs
from loopwright.adapters.git.remotes import is_transient, main_remote, online
from loopwright.domain.common.errors import LoopwrightError, Unavailable
from loopwright.domain.common.secrets import mask
from loopwright.domain.common.text import one_line
from loopwright.domain.workspace.environment import CommandOptions
from loopwright.features.publishing.logic import GitHubBusy, token_url

BRANCH_MOVED = (
    "The remote's branch has changed meanwhile, and loopwright never pushes by force. "
    "`loopwright continue` goes on from it as it is now."
)

_VARIABLES = ("GITHUB_TOKEN", "GH_TOKEN")
_URL = re.compile(r"https?://[^\s']+")
_PERMANENT = re.compile("rejected]|denied|Authentication failed|could not read Username|error: 403|not found")


def has_github_token() -> bool:
    return any(os.environ.get(name, "").strip() for name in _VARIABLES)


def github_token() -> str:
    for name in _VARIABLES:
        if token := os.environ.get(name, "").strip():
            if not re.fullmatch("[!-~]+", token):
                raise LoopwrightError(f"{name} must hold the token and nothing else. Correct it.")
            return token
    raise LoopwrightError(
        "The worker has no GitHub token. Set GITHUB_TOKEN or GH_TOKEN, then run `loopwright up --restart`."
    )


def require_private_token(site: CommandOptions) -> None:
    token = github_token()
    for name in site.pass_env:
        if os.environ.get(name, "").strip() == token:
            raise LoopwrightError(
                f"`pass_env` gives agents {name}, the token that publishes. Pass them another one."
            )


def push(repo: str, mirror: Path, commit: str, branch: str, api: str, found_at: str = "") -> None:
    """Push from the mirror, so that no hook of the repository runs. This blocks, and never forces.

    The branch must still be at `found_at`, since even a plain push brings back commits that were removed.
    """
    git, remote, url = _signed_in(repo, api)
    try:
        if uses_lfs(mirror, commit):
            push_objects(git.configured({f"remote.{remote}.pushurl": url}), remote, mirror, commit)
        ref = f"refs/heads/{branch}"
        if found_at and _tips(git, url, [ref]).get(ref) not in (found_at, commit):
            raise LoopwrightError(BRANCH_MOVED)
        git.using(GIT_DIR=mirror)("push", "--quiet", "--", url, f"{commit}:{ref}")
    except GitError as error:
        raise _failure(_told(error)) from None


def fetch(repo: str, refs: list[str], api: str) -> list[str | None]:
    """Return the remote's commit for each ref that it has. The repository gains the objects, and no ref."""
    git, _, url = _signed_in(repo, api)
    try:
        tips = _tips(git, url, refs)
        for tip in {tips[ref] for ref in refs if ref in tips}:
            git.fetch(url, tip)
    except GitError as error:
        problem = f"The pull request's branch could not be fetched: {one_line(_told(error), 300)}"
        raise (Unavailable if is_transient(error) else LoopwrightError)(problem) from None
    return [tips.get(ref) for ref in refs]


def _tips(git: Git, url: str, refs: list[str]) -> dict[str, str]:
    return {ref: tip for tip, ref in map(str.split, git("ls-remote", "--", url, *refs).splitlines())}


def _signed_in(repo: str, api: str) -> tuple[Git, str, str]:
    """Return a git that may use the remote, with the remote's name and URL."""
    user = Git.as_user(Path(repo))
    remote = main_remote(user)
    url, git = user("remote", "get-url", "--push", "--", remote), online(Path(repo))
    if not (ours := token_url(url, api)):
        return git, remote, url
    config = {f"http.{ours}.extraHeader": f"Authorization: Basic {_login()}", "credential.helper": ""}
    return git.configured(config), remote, ours


def _login() -> str:
    return base64.b64encode(f"x-access-token:{github_token()}".encode()).decode()


def _told(error: GitError) -> str:
    return mask(_URL.sub("the remote", error.detail), [github_token(), _login()])


def _failure(output: str) -> LoopwrightError:
    if "[rejected]" in output:
        return LoopwrightError(BRANCH_MOVED)
    text = f"The push failed: {one_line(output, 300)}"
    return LoopwrightError(text) if _PERMANENT.search(output) else GitHubBusy(text)
