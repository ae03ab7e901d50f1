"""Drafts a run's issues and comments, and what a stranger's run may post. Untrusted text is set as code."""

import re
import shlex
from dataclasses import replace

from loopwright.domain.common.markdown import cell, span, table
from loopwright.domain.common.text import clip, digest, one_line
from loopwright.domain.runs.receipts import Receipt, as_block, for_github
from loopwright.domain.verify.verdicts import CriterionResult
from loopwright.features.publishing.logic import PostDraft
from loopwright.features.publishing.schema.posts import Published
from loopwright.features.triage.logic.digest import subject
from loopwright.features.triage.schema.findings import TriageFinding

_MOST_TAGS = 50
_MOST_CRITERIA, _MOST_FILES = 40, 3
_MARKS = {True: "met", False: "NOT MET", None: "not judged"}


def without_a_pull_request(left: list[str]) -> Published:
    """Explain a success that has no verified result to propose. `left` are the branches that it did leave."""
    if not left:
        return Published(remark="It left no branch, so there is nothing to publish.")
    why = "A pull request is opened only for a run that ends on a verified result."
    return Published(problems=[f"Could not publish {one_line(', '.join(left), 300)}. {why}"])


def rollback(finding: TriageFinding) -> PostDraft:
    """A rollback has no run of its own, and so no receipt."""
    title = f"Roll back the change that broke {subject(finding)}"
    return PostDraft(("result",), title, as_block(describe(finding)), yields_to_edits=True)


def flake(finding: TriageFinding) -> PostDraft:
    """Tag the issue by test, since a later run may group the tests differently."""
    names = sorted(finding.tests)[:_MOST_TAGS] or [subject(finding)]
    tags = tuple(f"flake:{digest(name)}" for name in names)
    return PostDraft(tags, f"Flaky: {subject(finding)}", as_block(describe(finding)))


def comment(key: str, receipt: Receipt) -> PostDraft:
    return PostDraft((f"run:{key}",), "", for_github(receipt))


def without_output(draft: PostDraft, receipt: Receipt) -> PostDraft:
    """Redraft a post about a stranger's code, which must hold nothing that the code or a model wrote.

    It is built from the owner's criteria, fixed words, and names of files that the stranger has published.
    Exit statuses and counts are left out too, since the code chooses them.
    """
    criteria = sorted(receipt.criteria, key=lambda each: each.met is not False)
    rows = [(cell(each.text, 300), _MARKS[each.met], _finding(each, receipt)) for each in criteria]
    parts = [f"# {receipt.status}: {span(receipt.id)}"]
    parts += [f"Judged at {receipt.judged_commit}, against {receipt.base}."] if receipt.judged_commit else []
    parts += [table(("Criterion", "Result", "Finding"), rows, _MOST_CRITERIA)] if rows else []
    if concerns := receipt.guard.concerns:
        where = _files_named(" ".join(concern.text for concern in concerns), receipt)
        parts.append(f"The guard questions changes to tests or protected files. {where}".strip())
    command = span(f"loopwright receipt {shlex.quote(receipt.id)}")
    parts.append(f"Output and remarks are not posted for a fork. A maintainer can read them with {command}.")
    return replace(draft, title=draft.title and f"The result of {receipt.id}", text="\n\n".join(parts))


def _finding(criterion: CriterionResult, receipt: Receipt) -> str:
    if criterion.met is not False:
        return ""
    if not (check := criterion.check) or check.passed:
        return _files_named(criterion.evidence, receipt)
    at_base = (c for each in receipt.rounds if each.label == "base" for c in each.criteria)
    before = next((c.check for c in at_base if c.id == criterion.id), None)
    how = "Timed out" if check.timed_out else "Failed in some runs" if check.flaky else "Failed"
    return how + (
        "" if not before else ", and passes at the base" if before.passed else ", as it does at the base"
    )


def _files_named(text: str, receipt: Receipt) -> str:
    """Point to the first few changed files that the text names, if no maker of ours named any file."""
    paths = [each.path for each in receipt.changes] if receipt.kind == "verify" and not receipt.branch else []
    named = [
        path for path in paths if path in text and re.search(rf"(?<![\w.-]){re.escape(path)}(?!\w)", text)
    ]
    return f"See {', '.join(cell(path) for path in named[:_MOST_FILES])}" if named else ""


def describe(finding: TriageFinding) -> str:
    repro = f"Repro: {finding.repro}" if finding.repro else ""
    lines = (f"{finding.kind}: {finding.cause}", finding.error, *finding.evidence, repro)
    return clip("\n".join(filter(None, lines)), 8000)
