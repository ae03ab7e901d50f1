"""The pull requests, issues and comments that tell of a run. Others' text stands in code blocks."""

from collections.abc import Iterable
from dataclasses import dataclass

from loopwright.domain.base import Model
from loopwright.domain.receipts import Receipt, as_block, for_github
from loopwright.domain.secrets import mask
from loopwright.domain.status import Ending
from loopwright.domain.text import clip, digest, one_line
from loopwright.domain.triage.digest import subject
from loopwright.domain.triage.findings import Finding

MARKER = "<!-- loopwright"
_MOST_TAGS = 50


class Publish(Model):
    run: str
    ending: Ending
    attempt: int


@dataclass(frozen=True)
class Draft:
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

    def without(self, secrets: Iterable[str]) -> "Draft":
        secrets = list(secrets)
        title = one_line(mask(self.title, secrets), 120).replace("@", "@\u200b")
        return Draft(self.tags, title, mask(self.text, secrets))


def pull_request(receipt: Receipt) -> Draft:
    return Draft(("result",), receipt.goal.strip().splitlines()[0], for_github(receipt))


def fix(finding: Finding, receipt: Receipt | None) -> Draft:
    """A rollback has no run of its own, and so no receipt."""
    verb = "Fix" if receipt else "Roll back the change that broke"
    text = for_github(receipt, _account(finding)) if receipt else as_block(_account(finding))
    return Draft(("result",), f"{verb} {subject(finding)}", text)


def flake(finding: Finding) -> Draft:
    """Tagged by test, since another day's run may group them differently."""
    names = sorted(finding.tests)[:_MOST_TAGS] or [subject(finding)]
    tags = tuple(f"flake:{digest(name)}" for name in names)
    return Draft(tags, f"Flaky: {subject(finding)}", as_block(_account(finding)))


def comment(key: str, receipt: Receipt) -> Draft:
    return Draft((f"run:{key}",), "", for_github(receipt))


def _account(finding: Finding) -> str:
    repro = f"Repro: {finding.repro}" if finding.repro else ""
    lines = (f"{finding.kind}: {finding.cause}", finding.error, *finding.evidence, repro)
    return clip("\n".join(filter(None, lines)), 8000)
