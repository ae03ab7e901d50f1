"""What the guard found in one commit."""

from typing import Literal

from loopwright.domain.common.base import Record


class Concern(Record):
    subject: str
    """The test or the file."""
    text: str
    """One sentence that names the subject, for the maker and the user alike."""
    action: Literal["refuse", "ask"]


class GuardReport(Record):
    concerns: list[Concern] = []
    notes: list[str] = []
    """What the user should know though it stops nothing, such as tests that could not be counted."""
    warned: bool = False
    """A protected path was refused. If the maker insists, a person is asked."""
