"""Which commit is best, which lines are still worth a step, and how the search ends."""

from loopwright.domain.common.base import Record, Ref
from loopwright.domain.common.text import plural
from loopwright.domain.runs.status import Ending
from loopwright.features.experiments.schema import log
from loopwright.features.experiments.schema.log import Confirmation, SearchStep
from loopwright.features.experiments.schema.noise import CHANCE, PairedComparison, Side, Spread, figure

_SMALL_GAIN = 0.05
_SCALARS_IN_A_ROW = 3
_FINAL_EXTRA = 1


class SearchSettings(Record):
    sign: int
    target: float | None = None
    parallel: int = 1
    patience: int = 2
    measurements: int = 5
    overlap: bool = False
    has_rubric: bool = False


class OutputShape(Record):
    """How the number stands in the output. What prints a number of its own changes that."""

    label: str
    alone: bool
    """No other number is labelled the same."""
    unit: int = 1
    """A time's unit in nanoseconds. Timing tools choose the unit to suit the value."""


class Search(Record):
    terms: SearchSettings
    base: str
    baseline: Spread | None = None
    shape: OutputShape | None = None
    exact: bool = False
    steps: list[SearchStep] = []
    best: int = 0
    rounds: int = 0
    idle_rounds: int = 0
    confirmations: list[Confirmation] = []
    gaps: Ref | None = None
    """What the verifier found lacking, when the search last tried to end."""
    judged_at: int = 0
    """How many experiments there were then."""

    @property
    def tried(self) -> int:
        return sum(step.kind != "combined" for step in self.steps)

    @property
    def must_be_structural(self) -> bool:
        recent = [step for step in self.steps if step.kind != "combined"][-_SCALARS_IN_A_ROW:]
        small = [s for s in recent if s.kind == "scalar" and not (s.result == "kept" and _is_large(s))]
        return len(small) == _SCALARS_IN_A_ROW

    @property
    def open_lines(self) -> dict[int, int]:
        """Map the last measured step of each open line to the number of steps that it has left."""
        found = {}
        for line in dict.fromkeys(step.line for step in self.steps if step.line):
            steps = [step for step in self.steps if step.line == line]
            measured = [step for step in steps if step.result in ("worse", "within_noise")]
            left = self.terms.patience + 1 - len(steps)
            if measured and left > 0 and not any(step.result == "kept" for step in steps):
                found[measured[-1].number] = left
        return found

    @property
    def reached_target(self) -> bool:
        return self.meets_target(self.value_of(self.best))

    def meets_target(self, value: float) -> bool:
        return self.terms.target is not None and self.terms.sign * (value - self.terms.target) >= 0

    def commit_of(self, number: int) -> str:
        return (number and self.steps[number - 1].commit) or self.base

    def value_of(self, number: int) -> float:
        value = self.steps[number - 1].value if number else self.baseline and self.baseline.mean
        assert isinstance(value, float)
        return value

    def take_baseline(self, values: list[float]) -> None:
        self.baseline, self.exact = Spread.of(values), len(set(values)) == 1

    def begin(self, kind: log.ExperimentKind, builds_on: int | None = None) -> SearchStep:
        """A step on a line that is dropped, or on nothing that was measured, starts from the best instead."""
        step = SearchStep(number=len(self.steps) + 1, kind=kind, builds_on=self.best)
        step.line = step.number
        if builds_on and builds_on in self.open_lines:
            step.builds_on, step.line = builds_on, self.steps[builds_on - 1].line
        self.steps.append(step)
        return step

    def challenge(self) -> PairedComparison:
        known: dict[Side, float] = {"old": self.value_of(self.best)} if self.exact else {}
        return PairedComparison(sign=self.terms.sign, times=self.terms.measurements, known=known)

    def weigh(self, step: SearchStep, comparison: PairedComparison) -> log.ExperimentResult:
        self.exact = self.exact and comparison.is_exact
        gain = comparison.gain
        step.value, step.relative_gain = comparison.after, gain / (abs(comparison.before) or abs(gain) or 1)
        return "kept" if comparison.won else "worse" if comparison.lost else "within_noise"

    def final(self) -> PairedComparison:
        """Each further attempt at confirming gets half the chance, so that all add up to under 5%."""
        known: dict[Side, float] = {"old": self.value_of(0), "new": self.value_of(self.best)}
        return PairedComparison(
            sign=self.terms.sign,
            times=self.terms.measurements + _FINAL_EXTRA,
            chance=CHANCE / 2 ** len(self.confirmations),
            final=True,
            known=known if self.exact else {},
        )

    def confirm(self, comparison: PairedComparison) -> None:
        self.exact = self.exact and comparison.is_exact
        confirmation = Confirmation(
            experiment=self.best,
            before=Spread.of(comparison.old),
            after=Spread.of(comparison.new),
            gain=comparison.gain,
            margin=comparison.margin,
            confirmed=comparison.won,
        )
        self.confirmations.append(confirmation)

    @property
    def confirmation(self) -> Confirmation | None:
        return next((each for each in self.confirmations if each.experiment == self.best), None)

    def shortfall(self, stop: Ending) -> Ending | None:
        """Return the ending if the numbers alone rule out a success. `stop` is why the search stopped."""
        found, target = self.confirmation, self.terms.target
        if not found:
            why = f"No gain was found in {plural(self.tried, 'experiment')}."
        elif not found.confirmed:
            why = found.sentence
        elif target is not None and not self.meets_target(found.after.mean):
            why = f"{found.sentence} That misses the target of {figure(target)}."
        else:
            return None
        return Ending(status=stop.status, reason=f"{why} {stop.reason}".strip())


def _is_large(step: SearchStep) -> bool:
    return (step.relative_gain or 0) >= _SMALL_GAIN


class Reading(Record):
    value: float | None = None
    shape: OutputShape | None = None
    fault: str = ""
    line: str = ""
    """The line of output that held the number."""

    def in_unit_of(self, usual: OutputShape | None) -> float:
        assert self.value is not None and self.shape
        if not usual or usual.unit == self.shape.unit:
            return self.value
        return round(self.value * self.shape.unit, 6) / usual.unit
