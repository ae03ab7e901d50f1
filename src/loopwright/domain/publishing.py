"""What a run posts to GitHub as it ends, and where."""

import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import Field

from loopwright.domain.base import Model, Strict
from loopwright.domain.errors import LoopwrightError

GITHUB_API = "https://api.github.com"
INSIDERS = ("OWNER", "MEMBER", "COLLABORATOR")
"""Values of `author_association`. They do not tell who may write from who may only read."""
TRIES = 5
LONGEST_WAIT = 3700.0
"""GitHub's rate limits start afresh each hour."""

_REPOSITORY = r"[A-Za-z0-9_-]+/\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*"
_LOOPBACK = re.compile(r"(?:localhost|127\.0\.0\.1|\[::1\])(?::\d+)?")
_SCP = re.compile(r"(?:[^@/]+@)?(?P<host>[^:/]+):(?!//)(?P<path>.*)")


class Publication(Strict):
    pull_request: bool = False
    """A draft for each verified branch."""
    issues: bool = False
    """One for each flake that a triage finds."""
    comment_on: Annotated[int, Field(ge=1)] | None = None
    """The issue or pull request that is told the ending, whatever it is."""
    repository: Annotated[str, Field(pattern=f"^{_REPOSITORY}$")] | None = None
    """As owner/name. By default, from the remote's URL."""
    base: Annotated[str, Field(min_length=1, max_length=255)] | None = None
    """The branch that pull requests are against."""

    @property
    def wanted(self) -> bool:
        return bool(self.pull_request or self.issues or self.comment_on)


class Post(Model):
    kind: Literal["pull_request", "issue", "comment"]
    url: str
    branch: str | None = None


class Published(Model):
    posts: list[Post] = []
    problems: list[str] = []
    retry_after: float | None = None
    """Seconds, if another try may go better."""


class Busy(LoopwrightError):
    """A fault that may pass. `seconds` is how long GitHub asked to be left alone."""

    def __init__(self, message: str, seconds: float = 0) -> None:
        super().__init__(message)
        self.seconds = seconds


def api_url(url: str) -> str:
    host = _host_and_path(url)[0]
    if not (host and url.startswith("https://")) and not (
        url.startswith("http://") and _LOOPBACK.fullmatch(host)
    ):
        raise ValueError("the token travels there, so it must start with https://")
    return url.rstrip("/")


def next_wait(attempt: int, asked: float, backoff: float) -> float | None:
    """None: give up."""
    return None if attempt >= TRIES or asked > LONGEST_WAIT else max(asked, backoff * 4.0 ** (attempt - 1))


def repository_in(remote: str, api: str) -> str | None:
    """owner/name, unless the remote is plainly not on GitHub."""
    if scp := _SCP.fullmatch(remote):
        host, path = scp["host"], scp["path"]
    else:
        host, path = _host_and_path(remote)
    name = "/".join(path.rstrip("/").removesuffix(".git").split("/")[-2:])
    is_elsewhere = api == GITHUB_API and "github" not in host.lower()  # ssh aliases vary
    return name if re.fullmatch(_REPOSITORY, name) and not is_elsewhere else None


def token_url(remote: str, api: str) -> str | None:
    """The remote's URL without a login, if it is on the server that the token is for."""
    scheme, (host, path) = api.partition("://")[0], _host_and_path(remote)
    is_same = remote.startswith(f"{scheme}://") and host == _host_and_path(api)[0].removeprefix("api.")
    return f"{scheme}://{host}{path}" if is_same else None


def _host_and_path(url: str) -> tuple[str, str]:
    try:
        parts = urlsplit(url)
    except ValueError:
        return "", ""
    return parts.netloc.rpartition("@")[2].lower(), parts.path
