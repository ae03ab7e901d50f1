"""The activity that sends a digest."""

from loopwright.domain.common.base import Record
from loopwright.domain.common.names import Activity


class DigestRequest(Record):
    key: str
    """A digest with this key is sent once."""
    runs: list[str]
    """The ids of the runs."""
    title: str


class Delivery(Record):
    problems: list[str] = []


SEND_DIGEST = Activity[DigestRequest, Delivery]("send_digest")
