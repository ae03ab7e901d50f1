"""Reads GitHub's webhook payloads as events, and matches them to routines."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

from pydantic import ValidationError

from loopwright.domain.commits.branches import PREFIX
from loopwright.domain.common.base import Record, explain
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import clip
from loopwright.features.publishing.logic import MARKER
from loopwright.features.publishing.logic.issues import read_issue
from loopwright.features.publishing.logic.prose import visible
from loopwright.features.publishing.schema.issues import Issue
from loopwright.features.routines.logic import github_payloads as payloads
from loopwright.features.routines.schema.definitions import LONGEST_TEXT, GitHubTrigger, Trigger

_OWN_WORK = "It is loopwright's own work."
_INSIDERS = ("OWNER", "MEMBER", "COLLABORATOR")
_FAILED = ("failure", "timed_out", "startup_failure")


class WebhookEvent(Record):
    name: str = ""
    action: str | None = None
    branch: str | None = None
    labels: list[str] = []
    author: str = ""
    merged: bool = False
    association: str | None = None
    """The `author_association` of an issue or comment for which nobody vouches."""
    may_write: bool | None = None
    """What GitHub's API says of that author, if it was asked."""
    ignored: str | None = None
    """Why the event may not fire any routine."""
    trigger: Trigger = Trigger(source="github")

    @property
    def outsider(self) -> bool:
        """The association is a poor guess: it hides private members, and counts those who can only read."""
        if self.may_write is not None:
            return not self.may_write
        return self.association not in (None, *_INSIDERS)


def read_event(name: str, body: bytes, delivery: str) -> WebhookEvent:
    if name not in _READERS:
        return WebhookEvent(name=name, ignored="Routines do not listen for this kind of event.")
    shape, reader = _READERS[name]
    try:
        payload = shape.model_validate_json(body)
    except ValidationError as error:
        fault = error.errors()[0]
        if fault["loc"] == ("repository",):
            return WebhookEvent(name=name, ignored="It names no repository.")
        why = explain(error, shape) if fault["loc"] else f"{fault['msg']}."
        raise LoopwrightError(f"This is not a payload of `{name}`: {why}") from None
    event = reader(payload)
    event.name, event.action = name, payload.action
    event.trigger.key = f"github:{delivery}"
    event.trigger.repository = payload.repository.full_name
    return event


def _pull_request(payload: payloads.PullPayload) -> WebhookEvent:
    pull = payload.pull_request
    fork = not pull.head.is_in(payload.repository)
    landed = pull.merge_commit_sha if pull.merged else None
    return WebhookEvent(
        branch=pull.base.ref,
        labels=_labels(payload, pull),
        author=pull.author,
        merged=bool(pull.merged),
        # A fork must not escape review by posing as the harness.
        ignored=None if fork else _ours(pull.head.ref, pull.body),
        trigger=_trigger(
            [f"Pull request #{pull.number} {payload.action}: {pull.title}", pull.html_url, pull.body],
            commit=landed or pull.head.sha,
            base=pull.base.sha,
            fork=fork and not landed,
            pull=pull.number,
        ),
    )


def _issue(payload: payloads.IssuePayload) -> WebhookEvent:
    issue, sender = payload.issue, payload.sender
    # A form lets an author label their own issue, and a bot labels anyone's. Others need access to do it.
    vouched = payload.action == "labeled" and sender.type == "User" and sender.login not in ("", issue.author)
    heading = f"Issue #{issue.number} {payload.action}: {visible(issue.title)}"
    return WebhookEvent(
        labels=_labels(payload, issue),
        author=issue.author,
        association=None if vouched else issue.author_association,
        ignored=_ours(text=issue.body),
        trigger=_trigger([heading, issue.html_url], issue=issue.number, report=_report(payload)),
    )


def _comment(payload: payloads.CommentPayload) -> WebhookEvent:
    issue, comment = payload.issue, payload.comment
    heading = f"Comment by {comment.author} on #{issue.number}: {issue.title}"
    report = _report(payload) if issue.pull_request is None else None
    quote = f"#{issue.number} says:\n{issue.body}" if issue.body and not report else None
    return WebhookEvent(
        labels=_labels(payload, issue),
        author=comment.author,
        association=comment.author_association,
        ignored=_ours(text=comment.body),
        trigger=_trigger([heading, comment.html_url, comment.body, quote], issue=issue.number, report=report),
    )


def _report(payload: payloads.IssuePayload) -> Issue:
    issue = payload.issue
    return read_issue(payload.repository.full_name, issue.number, issue.title, issue.body)


def _workflow_run(payload: payloads.WorkflowRunPayload) -> WebhookEvent:
    run = payload.workflow_run
    fork = not run.head_repository or run.head_repository.id != payload.repository.id
    # A fork's `main` is not this repository's.
    event = _failure(payload, run, None if fork else run.head_branch, fork)
    event.trigger.workflow_run = run.id
    return event


def _check_run(payload: payloads.CheckRunPayload) -> WebhookEvent:
    run = payload.check_run
    pull = _pull_of(run, payload.repository)
    # Only a pull request says where a check run's commit came from.
    fork = not (pull and pull.head.is_in(payload.repository) and pull.head.sha == run.head_sha)
    return _failure(payload, run, run.check_suite.head_branch, fork)


def _failure(payload: payloads.Payload, run: payloads.Check, branch: str | None, fork: bool) -> WebhookEvent:
    pull = _pull_of(run, payload.repository)
    return WebhookEvent(
        branch=branch,
        author=payload.sender.login,
        ignored=_ours(branch) if run.conclusion in _FAILED else "The run has not failed.",
        trigger=_trigger(
            [f"{run.name or 'A run'} ended in {run.conclusion} at {run.head_sha}", run.html_url],
            commit=run.head_sha,
            base=pull and pull.base.sha,
            fork=fork,
            pull=pull and pull.number,
        ),
    )


def _pull_of(run: payloads.Check, repo: payloads.Repo) -> payloads.Pull | None:
    """Find the pull request into `repo`. The list also holds those into other repositories."""
    return next((pull for pull in run.pull_requests or [] if pull and pull.base.is_in(repo)), None)


def _push(payload: payloads.PushPayload) -> WebhookEvent:
    branch = payload.ref.removeprefix("refs/heads/") if payload.ref.startswith("refs/heads/") else None
    return WebhookEvent(
        branch=branch,
        author=payload.sender.login,
        ignored=_ours(branch) if payload.after.strip("0") else "The push deletes its ref.",
        trigger=_trigger(
            [f"Push to {payload.ref}", *(commit.message for commit in payload.commits)],
            commit=payload.head_commit.id if payload.head_commit else payload.after,
            base=payload.before if payload.before.strip("0") else None,
        ),
    )


def _release(payload: payloads.ReleasePayload) -> WebhookEvent:
    release = payload.release
    heading = f"Release {release.tag_name} {payload.action}"
    return WebhookEvent(
        branch=release.target_commitish,
        author=payload.sender.login,
        trigger=_trigger([heading, release.name, release.html_url, release.body]),
    )


def _labels(payload: payloads.Payload, issue: payloads.Issue) -> list[str]:
    """When a label changes only that one counts, or every later label would fire the routine again."""
    return [label.name for label in ([payload.label] if payload.label else issue.labels)]


def _ours(branch: str | None = None, text: str | None = None) -> str | None:
    is_ours = (branch or "").startswith(PREFIX) or MARKER in (text or "")
    return _OWN_WORK if is_ours else None


def _trigger(paragraphs: list[str | None], **about: Any) -> Trigger:
    text = clip("\n\n".join(filter(None, paragraphs)), LONGEST_TEXT - 100)  # `clip` adds a note.
    return Trigger(source="github", text=text, **about)


_READERS: dict[str, tuple[type[payloads.Payload], Callable[[Any], WebhookEvent]]] = {
    "pull_request": (payloads.PullPayload, _pull_request),
    "issues": (payloads.IssuePayload, _issue),
    "issue_comment": (payloads.CommentPayload, _comment),
    "workflow_run": (payloads.WorkflowRunPayload, _workflow_run),
    "check_run": (payloads.CheckRunPayload, _check_run),
    "push": (payloads.PushPayload, _push),
    "release": (payloads.ReleasePayload, _release),
}


def listens(wanted: GitHubTrigger, event: WebhookEvent) -> bool:
    return wanted.event == event.name and _among([wanted.repository], event.trigger.repository)


def objection(wanted: GitHubTrigger, event: WebhookEvent, prefix: str = PREFIX) -> str | None:
    """Return why the event does not fire this trigger, or None if it does. Results have this `prefix`."""
    branch = event.branch
    met = {
        "actions": _among(wanted.actions, event.action),
        "branches": not wanted.branches or any(branch and fnmatchcase(branch, b) for b in wanted.branches),
        "labels": _among(wanted.labels, *event.labels),
        "authors": _among(wanted.authors, event.author),
        "merged": wanted.merged in (None, event.merged),
    }
    if event.ignored:
        return event.ignored
    if event.name != "pull_request" and (branch or "").startswith(prefix):  # A pull request's is its base.
        return _OWN_WORK
    if unmet := [name for name, holds in met.items() if not holds]:
        return f"It does not match `{unmet[0]}`."
    if wanted.anyone or not event.outsider:
        return None
    if event.may_write is False:
        return "Its author may not write to the repository, and the routine does not set `anyone`."
    return (
        "Its author shows as no owner, member or collaborator, and the routine does not set `anyone`. "
        "To let private members in, give `loopwright serve` a GITHUB_TOKEN."
    )


def depends_on_permission(wanted: GitHubTrigger, event: WebhookEvent) -> bool:
    """Tell whether only the author's permission is left to decide if the event fires this trigger."""
    if wanted.anyone or event.association in (None, "OWNER") or not listens(wanted, event):
        return False
    return objection(wanted, event.model_copy(update={"may_write": True})) is None


def _among(wanted: list[str], *found: str | None) -> bool:
    """GitHub's names ignore case. They are not globs, since `dependabot[bot]` would be one."""
    return not wanted or any(name.lower() == each.lower() for name in wanted for each in found if each)
