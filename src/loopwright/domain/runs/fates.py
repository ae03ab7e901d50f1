"""What became of a result, and what is kept of the evidence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from loopwright.domain.common.base import Ref
from loopwright.domain.common.names import StoredResult

Fate = Literal["open", "merged", "edited", "discarded"]
Outcome = Literal["merged", "passed", "failed", "discarded", "vanished"]
"""Work that has `passed` awaits its owner or needs no merge. If its branch just went, it has `vanished`."""
TAKEN: tuple[Fate, ...] = ("merged", "edited")

_LONGEST_PAUSE, _MAY_REOPEN_FOR = 3600, 30 * 86400


class PullRequestState(StoredResult):
    """What GitHub last said of a result's pull request."""

    stored_kind = "PullRequestState"

    url: str
    state: Literal["open", "closed", "merged"] = "open"
    head: str = ""
    upstream: str = ""
    """The tip of its base once it was merged, if that could be fetched."""


class Landing(StoredResult):
    """The run with the key `into` merged this result with others."""

    stored_kind = "Landing"

    into: str
    edits: Ref | None = None
    """The owner's changes that went in with it, as a patch."""


class FateRecord(StoredResult):
    """The outcome of the last look at a result. It is kept under the newest run of a chain."""

    stored_kind = "FateRecord"

    fate: Fate = "open"
    commit: str = ""
    """The result that was looked for."""
    branch: str = ""
    """The full name of the branch that it was merged into or, while it is open, that holds it."""
    arrival: str = ""
    """The commit with which it reached that branch."""
    edits: Ref | None = None
    """The owner's changes, as a patch. While it is open, they are those on its branch."""
    earlier_edits: Ref | None = None
    """Those that the owner made before a revision, which its commit includes."""
    tip: str = ""
    """Its own branch was last seen here."""
    seen: str = ""
    """A digest of its own refs and its pull request. A look is skipped while this and `searched` hold."""
    searched: list[str] = []
    """The tips of the main lines."""
    target: str = ""
    snapshot: bool = False
    """These two repeat the spec, which is slow to load."""


@dataclass(frozen=True)
class Result:
    """What a look in the repository needs to know of one result."""

    key: str
    name: str
    """This is empty for a run's own result, and else names a branch that it made besides."""
    run: str
    base: str
    commit: str
    """For such a branch this is empty until the branch has been seen."""
    branch: str
    pull: PullRequestState | None
    last: FateRecord


Decision = tuple[Result, FateRecord, bytes]
"""A result, its new record, and the owner's edits."""


def fate_of_unmerged(pull: PullRequestState | None, has_branch: bool) -> Fate:
    """Decide for a result that no main line holds. A pull request counts for more than a branch."""
    if pull:
        return "discarded" if pull.state == "closed" else "open"
    return "open" if has_branch else "discarded"


def with_edits(record: FateRecord, edits: Ref | None) -> FateRecord:
    """What was merged as it stood is still edited, if it held changes of the owner's."""
    is_edited = edits and record.fate == "merged"
    return record.model_copy(update={"fate": "edited", "edits": edits}) if is_edited else record


def with_landings(own: FateRecord, landings: Sequence[FateRecord], has_branch: bool) -> FateRecord:
    """A result shares the fate of what it went into, unless it can still be merged by itself."""
    if taken := [each for each in landings if each.fate in TAKEN]:
        return taken[0]
    if own.fate in TAKEN or not landings or (own.fate == "open" and has_branch):
        return own
    return next((each for each in landings if each.fate == "open"), landings[0])


def seconds_between_looks(age: float, is_open: bool) -> float | None:
    """Return how often a worker asks over the network about a result of this age, or None for never."""
    return min(age / 20, _LONGEST_PAUSE) if is_open or age < _MAY_REOPEN_FOR else None
