"""The cap on how many runs a caller can start."""

import math
from collections import defaultdict

HOUR = 3600


class RateCap:
    """Counts distinct keys, so that a retry is never refused for the run that it has already started."""

    def __init__(self, per_hour: int) -> None:
        self.per_hour = per_hour
        self._admitted: defaultdict[str, dict[str, float]] = defaultdict(dict)

    def admit(self, caller: str, key: str, now: float) -> int:
        """Zero if it is let in; otherwise the seconds until there is room."""
        recent = self._admitted[caller]
        while recent and now - recent[oldest := next(iter(recent))] >= HOUR:
            del recent[oldest]
        if key not in recent and len(recent) >= self.per_hour:
            return math.ceil(HOUR - (now - next(iter(recent.values()))))
        recent.setdefault(key, now)
        return 0
