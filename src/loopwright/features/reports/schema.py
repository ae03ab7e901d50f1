"""TODO."""

from loopwright.domain.common.base import Record


class DigestRequest(Record):
    key: str
    """A digest with this key is sent once."""
    runs: list[str]
    """Their ids."""
    title: str


class Delivery(Record):
    problems: list[str] = []
