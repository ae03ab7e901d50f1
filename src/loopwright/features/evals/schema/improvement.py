"""One edit that a model proposes to a Skill or an agent file."""

import datetime
from typing import Literal

from loopwright.domain.common.base import UserInput
from loopwright.domain.common.text import one_line
from loopwright.features.memory.schema.distill import LONGEST_ENTRY
from loopwright.features.memory.schema.entries import MemoryEdit, MemoryEntry


class Improvement(UserInput):
    """The improver's structured answer. The diagnosis comes first, so that the edit follows from it."""

    diagnosis: str
    op: Literal["add", "amend", "retire", "none"]
    target: str = ""
    section: Literal["failure_modes", "anti_patterns"] = "failure_modes"
    text: str = ""

    def as_edit(
        self, file: str, rules: list[MemoryEntry], run: str, today: datetime.date
    ) -> MemoryEdit | None:
        target = next((rule for rule in rules if rule.id == self.target), None) if self.op != "add" else None
        if self.op == "none" or not (target or self.op == "add") or not (self.text or self.op == "retire"):
            return None
        section, text = target.section if target else self.section, one_line(self.text, LONGEST_ENTRY)
        entry = MemoryEntry(file=file, section=section, text=text, date=today, run=run)
        return MemoryEdit(
            op=self.op,
            file=file,
            target=target.id if target else None,
            entry=None if self.op == "retire" else entry,
            reason=one_line(self.diagnosis, 400),
            proposed=True,
            gated=True,
        )
