"""What the store keeps of a run's commits."""

from loopwright.domain.common.names import StoredResult


class Draft(StoredResult):
    """The stored row for a draft, under its id."""

    stored_kind = "Draft"

    message: str
    """Its maker gave this message for all the work up to it."""


class Iteration(StoredResult):
    """The stored row for the commit at which an iteration ended, under its number."""

    stored_kind = "Iteration"

    number: int
    commit: str
    parent: str
    """The iteration began at this commit."""


class FinishedCommit(StoredResult):
    """The stored row for a finished commit, under its id. Its trailer would outlive a person's amending."""

    stored_kind = "FinishedCommit"

    unsigned: str = ""


class Rewrite(StoredResult):
    """The stored row for what took the place of a draft, under the draft's id."""

    stored_kind = "Rewrite"

    commit: str
    moved: dict[str, str] = {}
    """Maps each draft at which a new commit ends to that commit."""
