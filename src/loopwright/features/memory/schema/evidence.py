"""What is kept of the checks of facts."""

from loopwright.domain.common.base import Record, Ref
from loopwright.features.memory.schema.entries import Memory

# These are the values of `MemoryEntry.suspended` that checks write, and later lift. Files hold them.
FAILED = "Its evidence no longer holds"
IDLE = "Its evidence also passes in an empty folder"
UNFOUNDED = "It rests on a fact that no longer holds"


class Standing(Record):
    problem: str = ""
    """Why the evidence did not hold when it last ran on the main line."""
    held_at: float | None = None


class BriefingSource(Record):
    """What a briefing is chosen from again, once the evidence has run."""

    memory: Memory
    goal: str
    skill: str
    size: int


class CheckedBriefing(Record):
    briefing: Ref
