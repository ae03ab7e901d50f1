"""The chaos run's goals, and a scripted model that reissues interrupted commands and keeps count."""

import re
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import count

from loopwright.testing import Reply, Request, bash, call, say, verdict

CHECK = "sleep 0.2; sh check.sh"
ITERATIONS = 3

_THINKING_SECONDS = 0.15
_INTERRUPTED = "This call was interrupted"
_DONE = say("Done.")
_AUDIT = bash("echo audit: $(cat ~/ran)")


def _work(name: str, answer: int) -> list[str]:
    """Commands that may be repeated, or cut off anywhere and then repeated, with the same result."""
    return [
        f"mkdir -p {name}; for n in $(seq 20); do echo $n > {name}/$n; sleep 0.01; done",
        f"cat {name}/* > {name}.txt; sleep 0.2; echo {answer} > answer.txt",
    ]


PLANS: dict[str, list[str | Reply]] = {
    "verified": [*_work("a", 40), _DONE, *_work("b", 42), _AUDIT, _DONE],
    "max_iterations": [*_work("a", 1), _DONE, *_work("b", 2), _DONE, *_work("c", 3), _AUDIT, _DONE],
    "blocked": [*_work("a", 1), _DONE, *_work("b", 2), _AUDIT, call("report_blocked", reason="No data.")],
}
"""By the ending that each leads to."""


@dataclass
class Tally:
    """What the model saw of one goal. Each command first adds its reply's serial number to a file."""

    requests: int = 0
    interruptions: int = 0
    issued: dict[int, list[str]] = field(default_factory=lambda: defaultdict(list))
    """The serial numbers of the replies given for each turn."""
    ran: Counter[str] = field(default_factory=Counter)
    """The file, as the maker's last command read it."""

    @property
    def repeated(self) -> int:
        return self.ran.total() - len(self.ran)

    @property
    def lost_replies(self) -> int:
        return sum(len(serials) - 1 for serials in self.issued.values())

    @property
    def bought_again(self) -> int:
        """A reply whose command ran had been recorded, so its turn must not be asked for again."""
        return sum(serial in self.ran for serials in self.issued.values() for serial in serials[:-1])


def _judge(request: Request) -> Reply:
    """Run the check until it is not interrupted, since a verifier must have tried the change."""
    return verdict(request) if request.turn and _INTERRUPTED not in request.last else bash("sh check.sh")


class Model:
    def __init__(self) -> None:
        self.tallies: dict[str, Tally] = defaultdict(Tally)
        self._serials = count()

    def __call__(self, request: Request) -> Reply:
        name, plan = re.findall(r"Follow (\S+-(\w+))\.", request.text)[0]
        tally = self.tallies[name]
        tally.requests += 1
        reply = _judge(request) if request.role == "verifier" else self._make(request, PLANS[plan], tally)
        time.sleep(_THINKING_SECONDS)
        return reply

    def _make(self, request: Request, plan: list[str | Reply], tally: Tally) -> Reply:
        tally.interruptions = request.text.count(_INTERRUPTED)
        if audit := re.search(r"audit:(.*)", request.last):
            tally.ran = Counter(audit[1].split())
        step = plan[min(request.turn - tally.interruptions, len(plan) - 1)]
        if isinstance(step, Reply):
            return step
        serial = str(next(self._serials))
        tally.issued[request.turn].append(serial)
        return bash(f"echo {serial} >> ~/ran; {step}")
