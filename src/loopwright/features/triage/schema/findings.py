"""What a triage concludes."""

from typing import Literal

from pydantic import ConfigDict, Field

from loopwright.domain.common.base import Record

FailureClass = Literal["bug", "dependency", "flake", "env", "infra", "unknown"]
Action = Literal["fixed", "rolled_back", "patched", "not_fixed", "documented", "escalated"]


class TriageFinding(Record):
    """Failures with one cause."""

    model_config = ConfigDict(populate_by_name=True, serialize_by_alias=True)

    tests: list[str]
    """Empty if a command failed as a whole."""
    kind: FailureClass = Field(alias="class")
    cause: str
    """The harness writes this text, so it is safe to keep in memory."""
    error: str
    evidence: list[str]
    repro: str | None
    last_good: str | None = None
    first_bad: str | None = None
    action: Action
    next_step: str
    branch: str | None = None
    run: str | None = None
    """The id of the goal that worked on it."""


class TriageDigest(Record):
    text: str
    failures: list[TriageFinding]
