"""What the guard found in one commit."""

from typing import Literal

from loopwright.domain.common.base import Record

Reminder = Literal["protected", "too_large", "idle_tests"]
"""The maker is sent back for each of these once. If it insists, a person or a second verifier decides."""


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
    """There are `reminders`, so the same commit may be handed in again."""
    reminders: list[Reminder] = []
