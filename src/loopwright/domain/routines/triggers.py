"""What fires a routine."""

from typing import Annotated, Literal

from pydantic import Field

from loopwright.domain.base import Model, Strict

LONGEST_TEXT = 65_536

GitHubEvent = Literal[
    "pull_request", "workflow_run", "check_run", "issues", "issue_comment", "push", "release"
]
Repository = Annotated[str, Field(pattern=r"^[\w.-]+/[\w.-]+$")]


class GitHubTrigger(Strict):
    """A `[[github]]` table of a routine. An empty list matches anything."""

    repository: Repository
    event: GitHubEvent
    actions: list[str] = []
    branches: list[str] = []
    labels: list[str] = []
    authors: list[str] = []
    merged: bool | None = None
    anyone: bool = False
    """Let anyone's issue or comment fire it, not only an owner's, member's or collaborator's."""


class Trigger(Model):
    """One firing. Nothing in it can change a routine's checks, limits or powers."""

    source: Literal["schedule", "api", "github", "manual"]
    key: str | None = None
    """Two firings of a routine with the same key are one."""
    text: Annotated[str, Field(max_length=LONGEST_TEXT)] = ""
    """Untrusted."""
    repository: Repository | None = None
    commit: Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")] | None = None
    """What the event is about, such as a pull request's head."""
    base: Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")] | None = None
    fork: bool = False
    pull: int | None = None
    issue: int | None = None
    workflow_run: int | None = None
