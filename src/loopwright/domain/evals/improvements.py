"""One edit that a model proposes to a Skill or an agent file."""

import datetime
from typing import Literal

from loopwright.domain.base import Strict
from loopwright.domain.memory.entries import Edit, Entry
from loopwright.domain.memory.proposals import LONGEST_ENTRY
from loopwright.domain.text import one_line


class Improvement(Strict):
    """The improver's structured answer. The diagnosis comes first, so that the edit follows from it."""

    diagnosis: str
    op: Literal["add", "amend", "retire", "none"]
    target: str = ""
    section: Literal["failure_modes", "anti_patterns"] = "failure_modes"
    text: str = ""

    def as_edit(self, file: str, rules: list[Entry], run: str, today: datetime.date) -> Edit | None:
        target = next((rule for rule in rules if rule.id == self.target), None) if self.op != "add" else None
        if self.op == "none" or not (target or self.op == "add") or not (self.text or self.op == "retire"):
            return None
        section, text = target.section if target else self.section, one_line(self.text, LONGEST_ENTRY)
        entry = Entry(file=file, section=section, text=text, date=today, run=run)
        return Edit(
            op=self.op,
            file=file,
            target=target.id if target else None,
            entry=None if self.op == "retire" else entry,
            reason=one_line(self.diagnosis, 400),
            proposed=True,
            gated=True,
        )
