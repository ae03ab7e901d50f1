"""What measuring memory will probably cost, and how that is put to the user."""

from collections.abc import Sequence
from dataclasses import dataclass

from loopwright.domain.common.statistics import mean
from loopwright.domain.common.text import dollars, plural
from loopwright.domain.llm.models import ModelInfo, Usage, to_dollars
from loopwright.features.evals.logic.costs import cost_alone

_TURNS, _FIRST_PROMPT, _GROWTH, _OUTPUT = 25, 8000, 1500, 600


@dataclass(frozen=True)
class Estimate:
    cases: int
    trials_per_case: int
    trial_usd: float
    basis: str
    budget: float
    mining_usd: float = 0
    """The most that a model may spend on writing the goals of mined cases."""
    is_counted: bool = True
    """Before mining, `cases` is only the most that there will be."""

    @property
    def total_usd(self) -> float:
        return self.cases * self.trials_per_case * self.trial_usd + self.mining_usd

    @property
    def lines(self) -> list[str]:
        cases = f"{'' if self.is_counted else 'up to '}{plural(self.cases, 'case')}"
        trials = f"{self.trials_per_case} trials each, at {dollars(self.trial_usd)} a trial"
        mining = f", and at most {dollars(self.mining_usd)} for a model to write the mined cases' goals"
        mining = mining if self.mining_usd else ""
        short = " That may cut it short; --budget raises it." if self.total_usd > self.budget else ""
        return [
            f"Estimate: about {dollars(self.total_usd)}, for {cases}, {trials}{mining}.",
            f"The price of a trial is {self.basis}.",
            f"It spends at most its budget, {dollars(self.budget)}.{short}",
        ]


def trial_price(past: Sequence[float], name: str, model: ModelInfo) -> tuple[float, str]:
    """Return the dollars that a trial will probably cost, and the basis of that figure."""
    if past:
        return mean(past), f"the mean cost of the maker in this repository's last {plural(len(past), 'run')}"
    calls = (Usage(input=_FIRST_PROMPT + turn * _GROWTH, output=_OUTPUT) for turn in range(_TURNS))
    basis = f"a guess, of {_TURNS} turns at the list prices of {name}, since no run here gives a better one"
    return to_dollars(cost_alone(calls, model)), basis
