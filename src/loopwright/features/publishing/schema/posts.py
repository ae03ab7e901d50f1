"""What a run posts to GitHub as it ends, and where."""

import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from loopwright.domain.common.base import Record, UserInput

GITHUB_API = "https://api.github.com"
TRIES = 5

REPOSITORY_NAME = r"[A-Za-z0-9_-]+/\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*"
_LOOPBACK = re.compile(r"(?:localhost|127\.0\.0\.1|\[::1\])(?::\d+)?")

_SCP = re.compile(r"(?:[^@/]+@)?(?P<host>[^:/]+):(?!//)(?P<path>.*)")


class Publication(UserInput):
    pull_request: bool = False
    """Open a draft for each verified branch."""
    follow: bool = False
    """Revise each pull request for its reviews, CI and conflicts, until it is merged or closed."""
    issues: bool = False
    """Open an issue for each flake that a triage finds."""
    comment_on: Annotated[int, Field(ge=1)] | None = None
    """The issue or pull request that gets a comment, however the run ends."""
    repository: Annotated[str, Field(pattern=f"^{REPOSITORY_NAME}$")] | None = None
    """The owner/name, which by default comes from the remote's URL."""
    base: Annotated[str, Field(min_length=1, max_length=255)] | None = None
    """The branch that pull requests are against."""

    @model_validator(mode="after")
    def _follows_a_pull_request(self) -> "Publication":
        require_a_pull_request(self.follow, self.pull_request)
        return self

    @property
    def wanted(self) -> bool:
        return bool(self.pull_request or self.issues or self.comment_on)

    @property
    def for_a_part(self) -> "Publication | None":
        """What a child run posts, if each has a pull request of its own."""
        return self.model_copy(update={"issues": False, "comment_on": None}) if self.pull_request else None


class Post(Record):
    kind: Literal["pull_request", "issue", "comment"]
    url: str
    branch: str | None = None


class Published(Record):
    posts: list[Post] = []
    problems: list[str] = []
    remark: str = ""
    """Why there was nothing to post, where that is no fault."""
    retry_after: float | None = None
    """The seconds to wait, if another try may succeed."""


def require_a_pull_request(follow: bool, pull_request: bool) -> None:
    if follow and not pull_request:
        raise ValueError("`follow` sees a pull request through, so set `pull_request` too")


def api_url(url: str) -> str:
    host = host_and_path(url)[0]
    is_local = url.startswith("http://") and _LOOPBACK.fullmatch(host)
    if not (is_local or (host and url.startswith("https://"))):
        raise ValueError("the token travels there, so it must start with https://")
    return url.rstrip("/")


def host_and_path(url: str) -> tuple[str, str]:
    try:
        parts = urlsplit(url)
    except ValueError:
        return "", ""
    return parts.netloc.rpartition("@")[2].lower(), parts.path


def repository_in(remote: str, api: str) -> str | None:
    """Return the remote's owner/name, unless it is plainly not on GitHub."""
    if scp := _SCP.fullmatch(remote):
        host, path = scp["host"], scp["path"]
    else:
        host, path = host_and_path(remote)
    name = "/".join(path.rstrip("/").removesuffix(".git").split("/")[-2:])
    is_elsewhere = api == GITHUB_API and "github" not in host.lower()  # SSH aliases vary.
    return name if re.fullmatch(REPOSITORY_NAME, name) and not is_elsewhere else None
