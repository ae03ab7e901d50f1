"""What the guard found in one commit."""

from typing import Literal

from loopwright.domain.common.base import Record


class Concern(Record):
    subject: str
    """This is a test or a file."""
    text: str
    """This one sentence names the subject, for the maker and the user alike."""
    action: Literal["refuse", "ask"]


class GuardReport(Record):
    concerns: list[Concern] = []
    notes: list[str] = []
    """Notes block nothing. One says, for example, that tests could not be counted."""
    warned: bool = False
    """A protected path was refused. If the maker insists, a person is asked."""
