"""How one run hands work to another. The request itself stays in the store."""

from typing import Literal

from loopwright.domain.base import Model, Ref
from loopwright.domain.runs import Run
from loopwright.domain.status import Ending
from loopwright.domain.text import digest


class Ticket(Model):
    name: str
    """Unique within the parent, and safe as a folder's name."""
    kind: Literal["goal", "agent", "verify"]
    request: Ref
    phase: str = ""
    commit: str | None = None
    """Where it starts, or what it judges. The parent's base by default."""
    submission: Ref | None = None
    seat: Ref | None = None
    """A `Seat`, for a child that must not see what its parent does."""
    publish: bool = False
    """Whether it gets a branch in the user's repository, or only a private ref."""


class ChildInput(Model):
    parent: Run
    ticket: Ticket

    @property
    def key(self) -> str:
        return digest(self.parent.key, self.ticket.name)


class Outcome(Ending):
    """How a child run ended. The rest is in its record, under `key`."""

    key: str
    id: str
    commit: str | None = None
    branch: str | None = None
    iterations: int = 0


class Merge(Model):
    run: str
    into: str
    commit: str
    label: str


class Merged(Model):
    commit: str
    conflicts: list[str]
    """Files that `commit` holds with conflict markers."""


class Adopt(Model):
    run: Run
    commit: str | None
    evidence_of: str | None = None


class Adopted(Model):
    branch: str | None
    baseline: Ref | None = None
    evidence: Ref | None = None
    submission: Ref | None = None
