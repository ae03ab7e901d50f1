"""The parts of GitHub's webhook payloads that routines use. Real ones leave out much, so most is optional."""

from typing import Annotated

from pydantic import Field

from loopwright.domain.common.base import Record
from loopwright.features.routines.schema.definitions import Repository

Sha = Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")]


class User(Record):
    login: str = ""
    type: str = "User"


class Repo(Record):
    id: int


class EventRepository(Repo):
    full_name: Repository


class Label(Record):
    name: str


class PullEnd(Record):
    """The head or the base of a pull request. A deleted fork has no `repo`."""

    ref: str
    sha: Sha
    repo: Repo | None = None

    def is_in(self, repo: Repo) -> bool:
        return self.repo is not None and self.repo.id == repo.id


class IssueText(Record):
    user: User | None = None
    author_association: str = "NONE"
    body: str | None = None
    html_url: str | None = None

    @property
    def author(self) -> str:
        return self.user.login if self.user else ""


class Issue(IssueText):
    number: int
    title: str = ""
    labels: list[Label] = []
    pull_request: dict[str, object] | None = None
    """GitHub gives a pull request as an issue with this field."""


class Pull(Issue):
    head: PullEnd
    base: PullEnd
    merged: bool | None = None
    merge_commit_sha: Sha | None = None


class CheckSuite(Record):
    head_branch: str | None = None


class Check(CheckSuite):
    """A workflow run or a check run."""

    id: int
    name: str | None = None
    head_sha: Sha
    conclusion: str | None = None
    html_url: str | None = None
    pull_requests: list[Pull | None] | None = None
    head_repository: Repo | None = None
    check_suite: CheckSuite = CheckSuite()


class Commit(Record):
    id: Sha
    message: str = ""


class Release(Record):
    tag_name: str
    target_commitish: str | None = None
    name: str | None = None
    body: str | None = None
    html_url: str | None = None


class Payload(Record):
    repository: EventRepository
    action: str | None = None
    sender: User = User()
    label: Label | None = None


class PullPayload(Payload):
    pull_request: Pull


class IssuePayload(Payload):
    issue: Issue


class CommentPayload(IssuePayload):
    comment: IssueText


class WorkflowRunPayload(Payload):
    workflow_run: Check


class CheckRunPayload(Payload):
    check_run: Check


class PushPayload(Payload):
    ref: str
    before: Sha
    after: Sha
    head_commit: Commit | None = None
    commits: list[Commit] = []


class ReleasePayload(Payload):
    release: Release
