"""The experiment log, as users and the experimenter read it."""

from typing import Literal

from loopwright.domain.common.base import Record, UserInput
from loopwright.domain.common.names import StoredResult
from loopwright.domain.common.text import one_line
from loopwright.features.experiments.schema.noise import Spread, figure

ExperimentKind = Literal["structural", "scalar", "combined"]
ExperimentResult = Literal["running", "kept", "within_noise", "worse", "failed", "disqualified"]


class Idea(UserInput):
    hypothesis: str
    kind: Literal["structural", "scalar"]
    change: str
    builds_on: int | None = None
    """An earlier experiment's number. The best so far by default."""


class Ideas(UserInput):
    """The experimenter's structured answer."""

    analysis: str
    experiments: list[Idea]


class _ExperimentFacts(Record):
    number: int
    kind: ExperimentKind
    builds_on: int
    """An experiment's number, or 0 for the base commit."""
    result: ExperimentResult = "running"
    commit: str | None = None
    value: float | None = None
    relative_gain: float | None = None
    """The gain over the best at the time, as a share of it."""


class SearchStep(_ExperimentFacts):
    """The part of an experiment that the workflow keeps, which has no text."""

    line: int = 0
    """The first experiment of its line, which is a chain of steps that branches off the best."""


class Experiment(_ExperimentFacts, StoredResult):
    stored_kind = "Experiment"

    hypothesis: str = ""
    reason: str = ""
    measurements: list[float] = []
    best_value: float | None = None
    """The best so far, once it had been judged."""
    run: str = ""
    """The id of its maker's run, for `logs` and `diff`."""


class Confirmation(Record):
    """Fresh measurements of the base and the winner. Those that chose the winner flatter it."""

    experiment: int
    before: Spread
    after: Spread
    gain: float
    margin: float
    """Half the width of the gain's 95% interval."""
    confirmed: bool

    @property
    def sentence(self) -> str:
        share = f" ({self.gain / abs(self.before.mean):.1%})" if self.before.mean else ""
        if not self.confirmed:
            return f"No gain was confirmed: afresh, the base gave {self.before} and the best {self.after}."
        within = f" ± {figure(self.margin, 2)}" if self.margin else ""
        gain = f"{figure(self.gain, 4)}{within}{share}"
        return f"The metric went from {self.before} to {self.after}, a gain of {gain}."


class Metric(StoredResult):
    stored_kind = "Metric"

    command: str
    direction: Literal["minimize", "maximize"]
    target: float | None = None
    protected: list[str] = []
    baseline: Spread | None = None
    deterministic: bool = False
    best_experiment: int = 0
    """0 is the base commit."""
    confirmation: Confirmation | None = None
    analysis: str = ""


def log_lines(experiments: list[Experiment], width: int = 300) -> list[str]:
    lines = []
    for each in experiments:
        value = f" at {figure(each.value)}" if each.value is not None else ""
        origin = f"on {each.builds_on}" if each.builds_on else "on the base"
        text = f"{one_line(each.hypothesis, width)} {one_line(each.reason, width)}".strip()
        lines.append(f"{each.number}. [{each.kind}, {origin}] {each.result.replace('_', ' ')}{value}: {text}")
    return lines
