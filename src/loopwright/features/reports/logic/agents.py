"""A report's timeline and transcripts, bounded for any size of run."""

from collections.abc import Iterable, Sequence
from typing import Literal

from loopwright.domain.common.base import Record
from loopwright.domain.common.text import clip
from loopwright.domain.llm.transcripts import TranscriptEntry, readable
from loopwright.domain.runs.status import SUCCESS
from loopwright.features.reports.logic.waiting import Span, seconds, without

MOST_RUNS, MOST_CONVERSATIONS = 40, 40
FIRST_MESSAGES, LAST_MESSAGES = 10, 70
_MOST_SPANS, _MOST_PASSAGES, _LONGEST_PASSAGE, _CHARACTERS = 60, 120, 6000, 1_000_000


class Passage(Record):
    kind: Literal["told", "said", "thought", "call", "result", "error", "note", "gap"]
    text: str


class Lane(Record):
    """A row of the timeline."""

    name: str
    kind: Literal["step", "wait", "run", "conversation"]
    spans: list[Span]
    waits: list[Span] = []
    """When a child run waited for a person. Its `spans` leave that out."""
    run: str = ""
    """A child run's id."""
    about: str = ""
    """A run's goal, or a conversation's role."""
    status: str = ""
    owner: str = ""
    """The name of the child run that the conversation belongs to, if any."""
    turns: int = 0
    transcript: list[Passage] = []

    @property
    def key(self) -> tuple[str, str, str]:
        return self.kind, self.owner, self.name

    @property
    def seconds(self) -> float:
        return seconds(self.spans)

    def less(self, gaps: Sequence[Span]) -> "Lane":
        return self.model_copy(update={"spans": without(self.spans, gaps)})


class Timeline(Record):
    lanes: list[Lane] = []
    runs_left_out: int = 0
    conversations_left_out: int = 0


def worth_showing(statuses: Sequence[str], most: int = MOST_RUNS) -> list[int]:
    """Pick the runs to show: first those that did not succeed, then the earliest and latest."""
    last = len(statuses) - 1
    ranked = sorted(range(last + 1), key=lambda n: (statuses[n] in SUCCESS, min(n, last - n)))
    return sorted(ranked[:most])


def busy(messages: Iterable[tuple[float, bool]]) -> list[Span]:
    """Return an agent's working spans, given each message's time and whether it then stopped."""
    spans: list[Span] = []
    stopped = True
    for at, stops in messages:
        spans.append((at if stopped else spans.pop()[0], at))
        stopped = stops
    return _coarse(spans)


def step_lanes(steps: Sequence[tuple[float, str]], end: float, waits: Sequence[Span]) -> list[Lane]:
    """Make a lane for each kind of step, so that "iteration 2: make" goes in "make"."""
    found: dict[str, list[Span]] = {}
    for (at, text), (until, _) in zip(steps, [*steps[1:], (end, "")], strict=False):
        found.setdefault(text.partition(": ")[2] or text, []).append((at, max(at, until)))
    lanes = [Lane(name=name, kind="step", spans=_coarse(spans)) for name, spans in list(found.items())[:12]]
    return [lane.less(waits) for lane in lanes]


def wait_lanes(person: list[Span], cap: list[Span]) -> list[Lane]:
    named = {"waiting for you": person, "waiting for the daily cap": cap}
    return [Lane(name=name, kind="wait", spans=spans) for name, spans in named.items() if spans]


def passages(
    first: list[TranscriptEntry], left_out: int, last: list[TranscriptEntry], among: int
) -> list[Passage]:
    """Cut a transcript to its share of the page, which `among` conversations divide."""
    head, tail = _passages(first), _passages(last)
    gap = [Passage(kind="gap", text=f"{left_out:,} messages are left out here.")] if left_out else []
    found = [*head, *gap, *tail]
    if len(found) > _MOST_PASSAGES:  # A reply can hold many calls.
        found = [*head[:20], Passage(kind="gap", text="The middle is left out."), *(tail or head)[-100:]]
    room = _CHARACTERS // among
    for n, each in enumerate(sorted(found, key=lambda each: len(each.text))):  # Short ones leave room.
        each.text = clip(each.text, max(min(room // (len(found) - n), _LONGEST_PASSAGE), 100))
        room -= len(each.text)
    return found


def _passages(entries: list[TranscriptEntry]) -> list[Passage]:
    by_role = {"user": "told", "assistant": "said"}
    by_type = {"tool_use": "call", "server_tool_use": "call", "tool_result": "result", "thinking": "thought"}
    found = []
    for entry in entries:
        for block in entry.content:
            kind = by_type.get(block["type"]) or by_role.get(entry.role, "note")
            if text := readable(block).rstrip().lstrip("\n"):
                found.append(Passage(kind="error" if block.get("is_error") else kind, text=text))
    return found


def _coarse(spans: list[Span]) -> list[Span]:
    size = -(-len(spans) // _MOST_SPANS) or 1
    return [(spans[n][0], spans[n : n + size][-1][1]) for n in range(0, len(spans), size)]
