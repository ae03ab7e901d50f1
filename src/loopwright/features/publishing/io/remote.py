"""Reads the GitHub token, and pushes results to the repository's remote."""

import base64
import os
import re
from pathlib import Path

from loopwright.adapters.git.command import Git, GitError
from loopwright.adapters.git.lfs import push_objects, uses_lfs
from loopwright.adapters.git.remotes import main_remote, online
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.secrets import mask
from loopwright.domain.common.text import one_line
from loopwright.domain.workspace.environment import CommandOptions
from loopwright.features.publishing.logic import GitHubBusy, token_url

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


def push(repo: str, mirror: Path, commit: str, branch: str, api: str) -> None:
    """Push from the mirror, so that no hook of the repository runs. This blocks, and never forces."""
    user, token = Git.as_user(Path(repo)), github_token()
    remote = main_remote(user)
    url = user("remote", "get-url", "--push", "--", remote)
    config: dict[str, str] = {}
    login = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    if ours := token_url(url, api):
        url = ours
        config |= {f"http.{url}.extraHeader": f"Authorization: Basic {login}", "credential.helper": ""}
    git = online(Path(repo)).configured(config)
    try:
        if uses_lfs(mirror, commit):
            push_objects(git.configured({f"remote.{remote}.pushurl": url}), remote, mirror, commit)
        git.using(GIT_DIR=mirror)("push", "--quiet", "--", url, f"{commit}:refs/heads/{branch}")
    except GitError as error:
        raise _failure(mask(_URL.sub("the remote", error.detail), [token, login])) from None


def _failure(output: str) -> LoopwrightError:
    if "[rejected]" in output:
        return LoopwrightError("The remote's branch has other commits, and loopwright never pushes by force.")
    text = f"The push failed: {one_line(output, 300)}"
    return LoopwrightError(text) if _PERMANENT.search(output) else GitHubBusy(text)
