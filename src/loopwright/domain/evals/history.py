"""Raw transcripts, as the thing that memory has to beat."""

from loopwright.domain.base import Model
from loopwright.domain.memory.consult import BRIEFING_CAP
from loopwright.domain.text import clip
from loopwright.domain.transcripts import Entry, readable

_LONGEST_BLOCK = 1200
_LONGEST_RUN = BRIEFING_CAP // 6


class History(Model):
    """It gets the same room in a prompt as memory, and the newest runs fill it."""

    runs: list[str] = []

    def after(self, entries: list[Entry], result: str) -> "History":
        runs = [*self.runs, f"{transcript(entries, _LONGEST_RUN)}\nResult: {result}"]
        while sum(map(len, runs)) > BRIEFING_CAP:
            del runs[0]
        return History(runs=runs)

    @property
    def text(self) -> str:
        return "\n\n".join(self.runs)


def transcript(entries: list[Entry], room: int) -> str:
    lines = (clip(readable(block), _LONGEST_BLOCK) for entry in entries for block in entry.content)
    return clip("\n".join(filter(None, lines)), room)
