"""Credit each entry and Skill with the outcomes of the work that used it.

Uses are joined to endings and fates at each read, so no count can go stale. Credit lies in the store, so
teammates do not share it.
"""

import datetime
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

from loopwright.features.memory.schema.credit import Attempt

_GOALS_TO_LOSE = 3
_BY_ASSOCIATION = 0.5


@dataclass
class Credit:
    merged: int = 0
    passed: int = 0
    failed: int = 0
    discarded: int = 0
    renewed: datetime.date | None = None
    """The day of the last use by work that did not lose."""
    blame: dict[str, tuple[float, datetime.date]] = field(default_factory=dict)
    """For each goal that it has lost since: how much of the loss is its own, and the day."""

    @property
    def lost(self) -> int:
        return self.failed + self.discarded

    @property
    def score(self) -> float:
        """Estimate the chance that work which uses it is merged. No record, or no news, gives one half."""
        return (self.merged + self.passed / 2 + 1) / (self.merged + self.passed + self.lost + 2)

    def keeps_losing(self, since: datetime.date) -> bool:
        """`since` is when the entry got its wording, so that a mended one starts afresh."""
        blame = sum(share for share, day in self.blame.values() if day >= since)
        return blame >= _GOALS_TO_LOSE and self.lost > self.merged + self.passed


Credits = Mapping[str, Credit]
NO_CREDIT: Credits = MappingProxyType({})


def credits_of(attempts: Iterable[Attempt]) -> Credits:
    attempts = sorted(attempts, key=lambda attempt: attempt.at)
    # An owner who takes results by a way that leaves no trace also deletes their branches.
    wins = {"merged", "passed"} | (set() if any(a.outcome == "merged" for a in attempts) else {"vanished"})
    won = [attempt.used for attempt in attempts if attempt.outcome in wins]
    in_every_win = frozenset(won[0]).intersection(*won) if won else None
    credits = defaultdict[str, Credit](Credit)
    for attempt in attempts:
        day = datetime.datetime.fromtimestamp(attempt.at, datetime.UTC).astimezone().date()
        for used in attempt.used:
            credit = credits[used]
            credit.merged += attempt.outcome == "merged"
            credit.passed += attempt.outcome == "passed"
            credit.failed += attempt.outcome == "failed"
            credit.discarded += attempt.outcome in ("discarded", "vanished")
            if attempt.outcome in wins:
                credit.renewed, credit.blame = day, {}
            elif used in attempt.named:
                credit.blame[attempt.goal] = 1, day
            elif in_every_win is not None and used not in in_every_win:
                # It was merely at hand, which tells against it only if work has gone well without it.
                credit.blame.setdefault(attempt.goal, (_BY_ASSOCIATION, day))
    return dict(credits)


def credit_for(credits: Credits, used: str) -> Credit:
    return credits.get(used) or Credit()
