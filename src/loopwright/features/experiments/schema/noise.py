"""Statistics that tell a gain from noise."""

import math
from typing import Literal

from loopwright.domain.common.base import Record
from loopwright.domain.common.statistics import mean, standard_error, t_cdf, t_quantile

Side = Literal["old", "new"]

_ALIKE_IF_EXACT = 3  # This many equal measurements of the baseline show that a metric is deterministic.
CHANCE = 0.025  # One comparison takes noise for a gain this often.
_LEAST_T = 1.95  # No smaller t passes at that chance, whatever the degrees of freedom.


class Spread(Record):
    mean: float
    deviation: float
    low: float
    high: float
    count: int

    @classmethod
    def of(cls, values: list[float]) -> "Spread":
        low, high, count = min(values), max(values), len(values)
        if low == high:
            return cls(mean=low, deviation=0, low=low, high=high, count=count)
        deviation = standard_error(values) * math.sqrt(count)
        return cls(mean=mean(values), deviation=deviation, low=low, high=high, count=count)

    def __str__(self) -> str:
        return figure(self.mean) + (f" ± {figure(self.deviation, 2)}" if self.deviation else "")


class PairedComparison(Record):
    """Two commits, measured in turn, so that a machine that drifts slows both alike."""

    sign: int
    """This is 1 if more is better, and otherwise -1."""
    times: int
    chance: float = CHANCE
    final: bool = False
    known: dict[Side, float] = {}
    """What each side gave before, while the metric seems deterministic."""
    old: list[float] = []
    new: list[float] = []

    def next_side(self) -> Side | None:
        if self.is_exact:
            if self.final:
                return "old" if not self.old else "new" if not self.new else None
            return "new" if not self.new or (len(self.new) == 1 and self.gain > 0) else None
        if len(self.old) != len(self.new):
            return "old" if len(self.old) < len(self.new) else "new"
        hopeless = not self.final and len(self.new) >= 2 and self.gain <= 0
        return None if hopeless or len(self.new) >= self.times else "old" if len(self.new) % 2 else "new"

    def add(self, side: Side, value: float) -> None:
        (self.old if side == "old" else self.new).append(value)

    @property
    def is_exact(self) -> bool:
        """The metric counts as deterministic until two measurements of one commit differ."""
        if not self.known:
            return False
        sides: dict[Side, list[float]] = {"old": self.old, "new": self.new}
        seen = ({*values, *([self.known[s]] if s in self.known else [])} for s, values in sides.items())
        return all(len(values) <= 1 for values in seen)

    @property
    def gain(self) -> float:
        return self.sign * (self.after - self.before)

    @property
    def after(self) -> float:
        return _centre(self.new)

    @property
    def before(self) -> float:
        return _centre(self.old) if self.old else self.known["old"]

    @property
    def won(self) -> bool:
        """Tell whether the new side is better, by a one-sided Welch's t test."""
        return self._is_beyond_noise(self.gain)

    @property
    def lost(self) -> bool:
        return self._is_beyond_noise(-self.gain)

    @property
    def margin(self) -> float:
        """Return half the width of the gain's 95% interval."""
        error, freedom = self._error()
        return error * t_quantile(1 - CHANCE, freedom) if error else 0.0

    def _is_beyond_noise(self, gain: float) -> bool:
        if gain <= 0:
            return False
        error, freedom = self._error()
        return not error or (gain > _LEAST_T * error and 1 - t_cdf(gain / error, freedom) < self.chance)

    def _error(self) -> tuple[float, float]:
        sides = (side for side in (self.old, self.new) if len(set(side)) > 1)
        parts = [(standard_error(side) ** 2, len(side) - 1) for side in sides]
        if not (variance := sum(part for part, _ in parts)):
            return 0.0, 1.0
        return math.sqrt(variance), 1 / sum((part / variance) ** 2 / freedom for part, freedom in parts)


def baseline_is_known(values: list[float], times: int) -> bool:
    return len(values) >= (_ALIKE_IF_EXACT if len(set(values)) == 1 else max(times, _ALIKE_IF_EXACT))


def _centre(values: list[float]) -> float:
    """Rounding in a mean must not tell equal measurements apart."""
    return values[0] if len(set(values)) == 1 else mean(values)


def figure(value: float, digits: int = 6) -> str:
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:,.{digits}g}"
