"""What all of publishing shares: a post's draft and its marker, and the rules for waits and the token."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.secrets import mask
from loopwright.domain.common.text import digest, one_line
from loopwright.features.publishing.schema.posts import TRIES, host_and_path

LONGEST_WAIT = 3700.0
"""GitHub's rate limits reset each hour."""

MARKER = "<!-- loopwright"


class GitHubBusy(LoopwrightError):
    """A transient fault. `seconds` is how long GitHub asked us to wait."""

    def __init__(self, message: str, seconds: float = 0) -> None:
        super().__init__(message)
        self.seconds = seconds


def next_wait(attempt: int, asked: float, backoff: float) -> float | None:
    """Return the seconds until the next try, or None to give up."""
    return None if attempt >= TRIES or asked > LONGEST_WAIT else max(asked, backoff * 4.0 ** (attempt - 1))


def token_url(remote: str, api: str) -> str | None:
    """Return the remote's URL without a login, if the token is for its server."""
    scheme, (host, path) = api.partition("://")[0], host_and_path(remote)
    is_same = remote.startswith(f"{scheme}://") and host == host_and_path(api)[0].removeprefix("api.")
    return f"{scheme}://{host}{path}" if is_same else None


@dataclass(frozen=True)
class PostDraft:
    tags: tuple[str, ...]
    """A post that shares one of these tags is the same post."""
    title: str
    text: str
    yields_to_edits: bool = False
    """If true, the post is no longer ours once anybody has changed its text."""

    @property
    def body(self) -> str:
        tags = (*self.tags, _fingerprint(self.text)) if self.yields_to_edits else self.tags
        return f"{MARKER} {' '.join(tags)} -->\n\n{self.text}"

    def is_posted_as(self, body: str | None) -> bool:
        """Only the first line counts, since the rest may quote anything."""
        line, _, text = (body or "").partition("\n")
        if self.yields_to_edits and _fingerprint(text) not in line.split():
            return False
        return line.startswith(MARKER) and not set(self.tags).isdisjoint(line.split())

    def without(self, secrets: Iterable[str]) -> "PostDraft":
        secrets = list(secrets)
        title = one_line(mask(self.title, secrets), 120).replace("@", "@\u200b")
        return replace(self, title=title, text=mask(self.text, secrets))


def _fingerprint(text: str) -> str:
    """GitHub may change line ends and trim a text, which is no edit."""
    return f"text:{digest(text.split())}"
