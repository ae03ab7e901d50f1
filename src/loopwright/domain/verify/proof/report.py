"""Why a result can be believed, and what the harness cannot vouch for."""

from typing import Literal

from loopwright.domain.common.base import Record
from loopwright.domain.common.names import StoredResult


class Proof(Record):
    level: Literal["tested", "judged"]
    """A result is `tested` if a check fails without the change and passes with it."""
    summary: str
    """This says in one line why the result can be believed."""
    doubts: list[str] = []
    """With any of these, a second verifier must agree."""
    tests: list[str] = []
    """These are the first of the tests that fail without the change."""

    def seconded(self) -> "Proof":
        """Return the proof of a result whose doubts a second verifier has answered."""
        doubt = self.doubts[0][0].lower() + self.doubts[0][1:]
        tested = f"{self.summary} " if self.level == "tested" else ""
        return self.model_copy(update={"summary": f"{tested}Judged by two verifiers; {doubt}"})


class FlakyCheck(StoredResult):
    """The stored row for a command that has both passed and failed on one commit, anywhere in a run."""

    stored_kind = "FlakyCheck"

    command: str
