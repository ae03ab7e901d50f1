"""The scripted model of the chaos run. It repeats a step that was cut short, and keeps count."""

import re
import time
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import count

from loopwright.testing import Fault, Reply, Request, answer, bash, call, say, verdict

CHECK = "sleep 0.2; sh check.sh"
ITERATIONS = 3
LOG = "ran-"
"""Each command first adds its serial number to a file of the work whose name begins so."""

_THINKING_SECONDS = 0.15
_FILL = "cat /dev/zero > big"


def _iteration(name: str, value: int) -> list[str]:
    """Return commands that may be cut off anywhere and then repeated, with the same result."""
    return [
        f"mkdir -p {name}; for n in $(seq 20); do echo $n > {name}/$n; sleep 0.01; done",
        f"cat {name}/* > {name}.txt; sleep 0.2; echo {value} > answer.txt",
    ]


PLANS = {
    "verified": [*_iteration("a", 40), *_iteration("b", 42)],
    "max_iterations": [*_iteration("a", 1), *_iteration("b", 2), *_iteration("c", 3)],
    "blocked": [*_iteration("a", 1), *_iteration("b", 2)],
    "timed_out": ["sleep 1"] * 1000,
}
"""The commands that lead to each ending. An iteration has two, but for the plan that never ends."""


@dataclass
class Tally:
    """What the model saw of one goal."""

    asked_at: list[float] = field(default_factory=list)
    finished: dict[int, str] = field(default_factory=dict)
    """The serial number of the command that finished each step."""
    issued: dict[int, list[str]] = field(default_factory=lambda: defaultdict(list))
    """The serial numbers of the replies that were given to each prompt."""


class Model:
    def __init__(self) -> None:
        self.tallies: dict[str, Tally] = defaultdict(Tally)
        self.is_overloaded = False
        self.fills_to_make = self.fills_stopped = 0
        self._serials = count()

    def __call__(self, request: Request) -> Reply | Fault:
        name, plan = _name_in(request)
        self.tallies[name].asked_at.append(time.time())
        if self.is_overloaded:
            return Fault(529)
        time.sleep(_THINKING_SECONDS)
        if request.role == "maker":
            return self._make(request, name, plan)
        if request.role == "verifier":  # It must have tried the change.
            return verdict(request) if "the answer is" in request.last and request.turn else bash(CHECK)
        return answer({"proposals": []})

    def _make(self, request: Request, name: str, plan: str) -> Reply:
        tally, steps = self.tallies[name], PLANS[plan]
        self.fills_stopped += (
            "stopped, because the disk is nearly full" in request.last and "big (" in request.last
        )
        if done := re.search(r"finished step (\d+) as (\d+)", request.last):
            tally.finished[int(done[1])] = done[2]
        step = len(tally.finished)
        if plan == "blocked" and step == len(steps):
            return call("report_blocked", reason="No data.")
        if step == len(steps) or (done and step % 2 == 0 and plan != "timed_out"):
            return say("Done.")
        if self.fills_to_make:
            self.fills_to_make -= 1
            return bash(_FILL)
        serial = str(next(self._serials))
        tally.issued[hash(request.text)].append(serial)
        work = f"rm -f big; echo {serial} >> {LOG}{name}; {steps[step]}"
        return bash(f"(set -e; {work}; echo finished step $(({step})) as {serial})")


def _name_in(request: Request) -> tuple[str, str]:
    """Find the goal's own name, although memory and a wider goal mention others.

    The periodic review of memory quotes only other runs, so it has no name.
    """
    if request.role == "distiller":
        found = re.search(r"The run's record:\s+<record>\nRun (\S+?-(\w+)) ended", request.text)
    else:
        own = request.text.partition("<goal>")[2].partition("</goal>")[0]
        found = re.search(r"(?:Follow|Fan out) (\S+?-(\w+))\.", own)
        found = found or re.search(r"Alert (\S+?-(\w+))\.", request.text)
    return (found[1], found[2]) if found else ("unnamed", "")
