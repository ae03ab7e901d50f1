"""The pull requests, issues and comments that tell of a run. Others' text stands in code blocks."""

from collections.abc import Iterable
from dataclasses import dataclass

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.secrets import mask
from loopwright.domain.common.text import clip, digest, one_line
from loopwright.domain.runs.receipts import Receipt, as_block, for_github
from loopwright.features.publishing.schema.posts import TRIES, host_and_path
from loopwright.features.triage.logic.digest import subject
from loopwright.features.triage.schema.findings import TriageFinding

LONGEST_WAIT = 3700.0
"""GitHub's rate limits start afresh each hour."""

MARKER = "<!-- loopwright"
_MOST_TAGS = 50


class GitHubBusy(LoopwrightError):
    """A fault that may pass. `seconds` is how long GitHub asked to be left alone."""

    def __init__(self, message: str, seconds: float = 0) -> None:
        super().__init__(message)
        self.seconds = seconds


def next_wait(attempt: int, asked: float, backoff: float) -> float | None:
    """None: give up."""
    return None if attempt >= TRIES or asked > LONGEST_WAIT else max(asked, backoff * 4.0 ** (attempt - 1))


def token_url(remote: str, api: str) -> str | None:
    """The remote's URL without a login, if it is on the server that the token is for."""
    scheme, (host, path) = api.partition("://")[0], host_and_path(remote)
    is_same = remote.startswith(f"{scheme}://") and host == host_and_path(api)[0].removeprefix("api.")
    return f"{scheme}://{host}{path}" if is_same else None


@dataclass(frozen=True)
class PostDraft:
    tags: tuple[str, ...]
    """What it is about. A post that has one of them is the same post."""
    title: str
    text: str

    @property
    def body(self) -> str:
        return f"{MARKER} {' '.join(self.tags)} -->\n\n{self.text}"

    def is_posted_as(self, body: str | None) -> bool:
        """Only the first line counts, since the rest may quote anything."""
        line = (body or "").partition("\n")[0]
        return line.startswith(MARKER) and not set(self.tags).isdisjoint(line.split())

    def without(self, secrets: Iterable[str]) -> "PostDraft":
        secrets = list(secrets)
        title = one_line(mask(self.title, secrets), 120).replace("@", "@\u200b")
        return PostDraft(self.tags, title, mask(self.text, secrets))


def pull_request(receipt: Receipt) -> PostDraft:
    return PostDraft(("result",), receipt.goal.strip().splitlines()[0], for_github(receipt))


def fix(finding: TriageFinding, receipt: Receipt | None) -> PostDraft:
    """A rollback has no run of its own, and so no receipt."""
    verb = "Fix" if receipt else "Roll back the change that broke"
    text = for_github(receipt, _account(finding)) if receipt else as_block(_account(finding))
    return PostDraft(("result",), f"{verb} {subject(finding)}", text)


def flake(finding: TriageFinding) -> PostDraft:
    """Tagged by test, since another day's run may group them differently."""
    names = sorted(finding.tests)[:_MOST_TAGS] or [subject(finding)]
    tags = tuple(f"flake:{digest(name)}" for name in names)
    return PostDraft(tags, f"Flaky: {subject(finding)}", as_block(_account(finding)))


def comment(key: str, receipt: Receipt) -> PostDraft:
    return PostDraft((f"run:{key}",), "", for_github(receipt))


def _account(finding: TriageFinding) -> str:
    repro = f"Repro: {finding.repro}" if finding.repro else ""
    lines = (f"{finding.kind}: {finding.cause}", finding.error, *finding.evidence, repro)
    return clip("\n".join(filter(None, lines)), 8000)
