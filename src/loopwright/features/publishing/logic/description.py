"""A pull request's title and description. They speak of all its commits, whichever run made them."""

from collections.abc import Sequence
from dataclasses import dataclass

from loopwright.domain.commits.messages import WIDTH, shortened, subject_of, without_trailers
from loopwright.domain.commits.series import Commit
from loopwright.domain.common.markdown import fence, span
from loopwright.domain.common.secrets import mask
from loopwright.domain.common.text import is_url, map_strings, plural
from loopwright.domain.runs.receipts import LONGEST_BODY, Receipt, for_github
from loopwright.domain.verify.guard.files import is_test
from loopwright.domain.workspace.changes import diffstat, file_list
from loopwright.features.publishing.logic import PostDraft
from loopwright.features.publishing.logic.prose import as_prose, as_words, closing_nothing
from loopwright.features.publishing.logic.template import Part, filled
from loopwright.features.publishing.schema.issues import Issue

_LONGEST_TITLE = 100
_ROOM: dict[Part, int] = {"summary": 14_000, "proof": 6000, "dependencies": 4000}
_LONGEST_MESSAGE = 4000
_MOST_FILES, _MOST_TESTS = 20, 5


@dataclass(frozen=True)
class Proposal:
    """A verified result, with what its repository says of it."""

    receipt: Receipt
    repository: str = ""
    commits: Sequence[Commit] = ()
    """Those that the base lacks, oldest first."""
    issues: Sequence[Issue] = ()
    builds_on: Sequence[str] = ()
    """The pull requests or branches whose commits it holds too."""
    dependencies: Sequence[str] = ()
    template: str = ""
    finding: str = ""
    """The failure that a triage made it for."""


def pull_request(proposal: Proposal, secrets: Sequence[str] = ()) -> PostDraft:
    """Secrets are masked first, since escaping would disguise one and masking could take a fence away."""
    fields = map_strings(lambda text: mask(text, secrets), proposal.receipt.model_dump())
    receipt = Receipt.model_validate(fields)
    commits = [each for each in proposal.commits if not (each.is_merge or each.is_draft)]
    messages = [mask(without_trailers(each.message), secrets) for each in commits]
    title = _title(proposal, receipt, commits, messages)
    parts: dict[Part, str] = {
        "summary": _fitted("summary", _summary(title, receipt, messages), "\n\n"),
        "proof": _fitted("proof", _proof(receipt), "\n"),
        "changes": _changes(receipt),
        "dependencies": _fitted("dependencies", [f"- {line}" for line in proposal.dependencies], "\n"),
    }
    parts = {part: closing_nothing(text) for part, text in parts.items()}
    if proposal.builds_on:
        places = ", ".join(each if is_url(each) else span(each) for each in proposal.builds_on)
        notice = f"It builds on {places}, and holds those commits too. Merge that first."
        parts["summary"] = f"{notice}\n\n{parts['summary']}".strip()
    parts["issues"] = "\n".join(_link(issue, proposal.repository) for issue in proposal.issues)
    text = filled(proposal.template, parts, _adds_tests(receipt))
    whole = for_github(receipt, mask(proposal.finding, secrets), room=LONGEST_BODY - len(text))
    label = "Receipt of the latest revision" if receipt.continues else "Receipt"
    text += f"\n\n<details>\n<summary>{label}, from loopwright</summary>\n\n"
    text += f"{closing_nothing(whole)}\n\n</details>"
    return PostDraft(("result",), closing_nothing(title), text, yields_to_edits=True)


def _title(proposal: Proposal, receipt: Receipt, commits: list[Commit], messages: list[str]) -> str:
    """Later commits revise the first, unless one run made several: its stages, pieces or landed results."""
    goal = subject_of(receipt.goal.strip()).lstrip("# ")
    subject = subject_of(messages[0]) if messages else goal
    if receipt.kind == "verify" and len(commits) > 1:
        return f"{shortened(subject, WIDTH)}, and {plural(len(commits) - 1, 'more change')}"
    is_one_of_several = sum(each.run == commits[0].run for each in commits) > 1
    if is_one_of_several and len(goal) <= WIDTH and not proposal.issues:
        return goal
    return shortened(subject, _LONGEST_TITLE)


def _summary(title: str, receipt: Receipt, messages: list[str]) -> list[str]:
    blocks = []
    for message in messages:
        subject, _, body = message.partition("\n")
        heading = "" if subject == title else f"**{as_words(shortened(subject, 200))}**"
        blocks.append(f"{heading}\n\n{as_prose(shortened(body, _LONGEST_MESSAGE))}".strip())
    if not messages or not blocks[0]:
        words = "" if receipt.continues else receipt.closing_words  # Those speak of the last round alone.
        blocks[:1] = [as_prose(shortened(words or receipt.goal, _LONGEST_MESSAGE))]
    return blocks


def _proof(receipt: Receipt) -> list[str]:
    lines = []
    if proof := receipt.proof:
        lines.append(as_words(shortened(proof.summary, 600)))
        if proof.tests:
            tests = ", ".join(span(test, 200) for test in proof.tests[:_MOST_TESTS])
            lines.append(f"Not passing without the change: {tests}")
        doubts = (each for each in proof.doubts if each[1:] not in proof.summary)
        lines += [f"Doubt: {as_words(shortened(doubt, 600))}" for doubt in doubts]
    lines += [f"The guard asked: {as_words(shortened(each.text, 300))}" for each in receipt.guard.concerns]
    checks = (each.check for each in receipt.criteria if each.check and each.check.passed)
    lines += dict.fromkeys(f"{span(check.command, 200)} passes" for check in checks)
    if judged := sum(bool(each.met and not each.check) for each in receipt.criteria if each.id != "goal"):
        lines.append(f"A verifier found the goal and {judged} more of its criteria met")
    return [f"- {line}" for line in lines]


def _changes(receipt: Receipt) -> str:
    files = fence("\n".join(file_list(receipt.changes, _MOST_FILES)))
    return f"{diffstat(receipt.changes)}\n\n{files}" if receipt.changes else ""


def _fitted(part: Part, blocks: list[str], gap: str) -> str:
    """Leave out whole blocks, because a cut could leave code open."""
    kept, room = list[str](), _ROOM[part]
    for block in blocks:
        if (room := room - len(block) - len(gap)) < 0:
            return gap.join(kept) + f"\n\nAnd {len(blocks) - len(kept):,} more."
        kept.append(block)
    return gap.join(kept)


def _link(issue: Issue, repository: str) -> str:
    where = "" if issue.repository.lower() == repository.lower() else issue.repository
    return f"{'Part of' if issue.in_part else 'Closes'} {where}#{issue.number}"


def _adds_tests(receipt: Receipt) -> bool:
    """Tell whether the change adds to the tests, and some are known to fail without it."""
    has_more = any(each.added and is_test(each.path) for each in receipt.changes)
    return has_more and bool(receipt.proof and receipt.proof.tests)
