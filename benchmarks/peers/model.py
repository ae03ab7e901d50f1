"""The stand-in as a process of its own. It plays the task and times every turn.

Each line on its input asks for what it has noted. It ends when its input does.
"""

import json
import sys
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import cache

from benchmarks.peers.task import Task, page
from loopwright.testing import Fault, Reply, Request, StandIn, answer, bash, say, verdict
from loopwright.testing.transport import Answer

SUBMIT = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"  # how mini-swe-agent's prompt says to end
_CLOSING = "Done.\n\n```commit\nWrite the answer\n```"  # as the maker's prompt asks
_page = cache(page)


@dataclass
class Notes:
    """About one task."""

    gaps: dict[int, float] = field(default_factory=dict)  # page: seconds from asking for it to getting it
    requests: int = 0
    usage: Counter[str] = field(default_factory=Counter)
    models: list[str] = field(default_factory=list)
    verdicts: int = 0
    replied: float = 0
    began: float = 0  # the maker's first request, by `time.time`


class TimedStandIn(StandIn):
    def __init__(self) -> None:
        super().__init__(self._play, keep_requests=False)
        self.notes: defaultdict[str, Notes] = defaultdict(Notes)
        self._exchange = threading.local()

    def _respond(self, route: str, headers: dict[str, str], data: bytes) -> Answer | Fault:
        """All of the stand-in's own work lies between the two readings of the clock."""
        self._exchange.arrived, self._exchange.notes = time.perf_counter(), None
        outcome = super()._respond(route, headers, data)
        if (notes := self._exchange.notes) and isinstance(outcome, Answer):
            notes.usage.update({k: v for k, v in outcome.message["usage"].items() if "input_tokens" in k})
            notes.replied = time.perf_counter()
        return outcome

    def _play(self, request: Request) -> Reply:
        if request.role == "distiller":
            return answer({"proposals": []})
        if request.role in ("assistant", "describer"):
            return say("Done.")
        opening = json.dumps(request.messages[0])
        task = Task.within(opening)
        notes = self.notes[task.name]
        if request.role == "verifier" and not request.turn:
            return bash("cat answer.txt")
        if request.role == "verifier":
            notes.verdicts += 1
            last = notes.verdicts >= max(task.setbacks, 2) or not task.setbacks
            return verdict(request, failing={} if last else {"goal": "Some pages are unread."})
        self._exchange.notes = notes
        notes.requests += 1
        notes.began = notes.began or time.time()
        if request.model not in notes.models:
            notes.models.append(request.model)
        reply = self._make(task, notes, request.last)
        return reply or (bash(f"echo {SUBMIT}") if SUBMIT in opening else say(_CLOSING))

    def _make(self, task: Task, notes: Notes, told: str) -> Reply | None:
        """The next command, or None at a stop. A page counts only once the whole of it has come back."""
        read = len(notes.gaps)
        if _page(read + 1) in told:
            read += 1
            notes.gaps[read] = self._exchange.arrived - notes.replied
        elif notes.requests > 2 * task.turns + 10:
            raise LookupError(f"page {read + 1} never came back, only {told[:300]!r}")
        if read == task.turns and task.holds:
            return replace(say("Thinking."), stall=threading.Event())
        if read == task.turns or (read in task.stops and _page(read) in told):
            return None
        return bash(task.command(read + 1))


if __name__ == "__main__":
    with TimedStandIn() as model:
        print(json.dumps({"url": model.url, "api_key": model.api_key}), flush=True)
        for line in sys.stdin:
            noted = model.notes[json.loads(line)]
            report = vars(noted) | {"gaps": list(noted.gaps.values()), "rejections": model.rejections}
            print(json.dumps(report), flush=True)
