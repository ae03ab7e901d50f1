"""What the `Follow` workflow and its activity pass to each other."""

from loopwright.domain.common.base import Record
from loopwright.domain.common.names import Activity
from loopwright.features.following.schema.follower import Following

FOLLOW_WORKFLOW = "Follow"
WAKE = "wake"


class FollowInput(Record):
    key: str


class LookInput(Record):
    key: str
    woken: bool = False
    cancelled: bool = False


class LookResult(Record):
    details: str
    """This is Markdown for Temporal's UI."""
    wait: float
    """The seconds until the next look."""
    least_wait: float
    """A wake shortens the wait only to this."""
    ended: Following | None = None


LOOK_AT_PULL_REQUEST = Activity[LookInput, LookResult]("look_at_pull_request")
