"""What a backlog's source holds: its tasks, and all that looks like a task but is left out."""

import re

from loopwright.domain.common.base import Record
from loopwright.features.backlog.schema.workflow import Task

_LONGEST_TITLE = 120
_MOST_ALIKE = 3
_SENTENCE = re.compile(rf".{{20,{_LONGEST_TITLE}}}?(?:(?<!\.\w)[.!?](?= [^a-z])|。)")


class LeftOut(Record):
    title: str = ""
    reason: str
    line: int | None = None
    issue: int | None = None
    as_expected: bool = False
    """Whether its author plainly meant that, as with a ticked item. The others are worth a warning."""

    def __str__(self) -> str:
        place = f"Line {self.line}" if self.line else f"#{self.issue}"
        return f"{place}, {self.title}: {self.reason}" if self.title else f"{place}: {self.reason}"


class TaskList(Record):
    tasks: list[Task]
    lines: list[int] = []
    """In a checklist, where each task begins."""
    left_out: list[LeftOut] = []
    warnings: list[str] = []

    @property
    def surprises(self) -> list[str]:
        """Return what to tell somebody who starts the list without a dry run."""
        by_reason: dict[str, list[LeftOut]] = {}
        for each in (each for each in self.left_out if not each.as_expected):
            by_reason.setdefault(each.reason, []).append(each)
        told = []
        for alike in by_reason.values():
            told += [f"Left out. {each}" for each in alike[:_MOST_ALIKE]]
            if more := len(alike[_MOST_ALIKE:]):
                told[-1] += f" And {more:,} more like it, which a dry run lists."
        return [*told, *self.warnings]


def short_title(text: str) -> str:
    """Cut a long line down to its first sentence, or else to its first words."""
    if len(text) <= _LONGEST_TITLE:
        return text
    if sentence := _SENTENCE.match(text):
        return sentence[0].removesuffix(".")
    start = text[:_LONGEST_TITLE]
    return (start.rpartition(" ")[0] if " " in start[_LONGEST_TITLE // 2 :] else start) + "…"
