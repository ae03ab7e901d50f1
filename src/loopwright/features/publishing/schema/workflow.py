"""TODO."""

from loopwright.domain.common.base import Record
from loopwright.domain.runs.status import Ending


class PublishInput(Record):
    run: str
    ending: Ending
    attempt: int
