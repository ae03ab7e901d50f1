"""TODO."""

from loopwright.domain.common.base import Record
from loopwright.domain.common.names import Activity


class DigestRequest(Record):
    key: str
    """A digest with this key is sent once."""
    runs: list[str]
    """Their ids."""
    title: str


class Delivery(Record):
    problems: list[str] = []


SEND_DIGEST = Activity[DigestRequest, Delivery]("send_digest")
