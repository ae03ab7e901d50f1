"""What runs made of memory, and how they turned out."""

from dataclasses import dataclass
from typing import Literal

from loopwright.domain.common.names import StoredResult
from loopwright.domain.runs.fates import Outcome

UseKind = Literal["given", "used", "named"]
"""The briefing gave it; an agent read or found it; the distiller said that the work relied on it."""


@dataclass(frozen=True)
class Attempt:
    """One piece of work: a root run, with its children and its revisions."""

    goal: str
    outcome: Outcome
    at: float
    """When its last run started."""
    used: frozenset[str]
    """The ids of entries, and `skill:<name>` for each Skill."""
    named: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Spending:
    """What one role cost in the root runs of one kind and job."""

    kind: str
    job: str
    role: str
    usd: float


class SkillRead(StoredResult):
    """A Skill as an agent read it, for the agents that judge or go on with its work."""

    stored_kind = "SkillRead"

    name: str
    body: str
