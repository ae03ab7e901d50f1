"""How one run hands work to another. The request itself stays in the store."""

from typing import Literal

from loopwright.domain.common.base import Record, Ref
from loopwright.domain.common.text import digest
from loopwright.domain.runs.context import Run
from loopwright.domain.runs.requests import AnyRequest
from loopwright.domain.runs.status import Ending
from loopwright.domain.workspace.environment import Workspace


class ChildTask(Record):
    name: str
    """Unique within the parent, and safe as a folder's name."""
    kind: Literal["goal", "agent", "verify"]
    request: Ref
    phase: str = ""
    commit: str | None = None
    """Where it starts, or what it judges. The parent's base by default."""
    submission: Ref | None = None
    seat: Ref | None = None
    """A `IsolatedSetup`, for a child that must not see what its parent does."""
    publish: bool = False
    """Whether it gets a branch in the user's repository, or only a private ref."""


class ChildInput(Record):
    parent: Run
    ticket: ChildTask

    @property
    def key(self) -> str:
        return digest(self.parent.key, self.ticket.name)


class ChildResult(Ending):
    """How a child run ended. The rest is in its record, under `key`."""

    key: str
    id: str
    commit: str | None = None
    branch: str | None = None
    iterations: int = 0


class MergeInput(Record):
    run: str
    into: str
    commit: str
    label: str


class MergeResult(Record):
    commit: str
    conflicts: list[str]
    """Files that `commit` holds with conflict markers."""


class AdoptInput(Record):
    run: Run
    commit: str | None
    evidence_of: str | None = None


class AdoptResult(Record):
    branch: str | None
    baseline: Ref | None = None
    evidence: Ref | None = None
    submission: Ref | None = None


class OpenRunInput(Record):
    id: str
    execution: str
    request: AnyRequest | ChildInput


class SaveWorkInput(Record):
    run: Run
    workspace: Workspace
    label: str


class NotifyInput(Record):
    run: str
    revision: int


class CommandInput(Record):
    workspace: Workspace
    command: Ref


class CommandOutput(Record):
    result: Ref


class VerificationRefs(Record):
    request: Ref
    submission: Ref | None
