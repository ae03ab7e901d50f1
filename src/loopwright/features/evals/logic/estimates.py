"""What an evaluation will probably cost, and how that is put to the user."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from loopwright.domain.agent.roles import ROLES
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.statistics import mean
from loopwright.domain.common.text import dollars, plural
from loopwright.domain.llm.models import ModelInfo, Usage, to_dollars
from loopwright.domain.runs.options import Limits
from loopwright.features.evals.logic.costs import cost_alone
from loopwright.features.evals.schema.results import FEWEST_CASES

_TURNS, _FIRST_PROMPT, _GROWTH, _OUTPUT = 25, 8000, 1500, 600
_DOUBT_OF_A_MEAN, _DOUBT_OF_A_GUESS = 2, 4
"""A trial may cost this many times less than its estimate."""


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
    is_guess: bool = False
    call_usd: float = 0
    """A call is made only while the budget has about this much left, however little it then costs."""
    arms: tuple[str, ...] = ()
    """If the arms have prices of their own, a line for each. `trial_usd` is then their mean."""

    @classmethod
    def of_rivals(cls, arms: dict[str, "Estimate"], repeats: int) -> "Estimate":
        each = list(arms.values())
        return cls(
            cases=0,
            trials_per_case=len(each) * repeats,
            trial_usd=mean([arm.trial_usd for arm in each]),
            basis="the mean of the arms' prices",
            budget=each[0].budget,
            is_guess=any(arm.is_guess for arm in each),
            call_usd=max(arm.call_usd for arm in each),
            arms=tuple(f"  {name}: {dollars(arm.trial_usd)}, {arm.basis}." for name, arm in arms.items()),
        )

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
            *self.arms,
            f"It spends at most its budget, {dollars(self.budget)}.{short}",
        ]

    def require_budget(self, arms: int, share: float = 1) -> None:
        """Raise if `share` of the budget clearly cannot pay for the fewest cases that give an interval.

        Every case has its first trials before any is repeated, so repeats do not count.
        """
        trials = FEWEST_CASES * arms
        least = trials * self.trial_usd / (_DOUBT_OF_A_GUESS if self.is_guess else _DOUBT_OF_A_MEAN)
        if self.budget * share >= least + self.call_usd or (self.is_guess and self.budget >= Limits().budget):
            return
        enough = (self.cases * self.trials_per_case * self.trial_usd + 2 * self.call_usd) / share
        raise LoopwrightError(
            f"The budget of {dollars(self.budget)} is too small, so nothing was spent. An interval takes "
            f"{trials} trials, at about {dollars(self.trial_usd)} each. That price is {self.basis}. "
            f"Give --budget {math.ceil(enough * 100) / 100:.2f} for {plural(self.cases, 'case')}."
        )


def call_price(model: ModelInfo) -> float:
    """Return the dollars that are set aside for a maker's first and shortest call."""
    return to_dollars(model.cost(Usage(cache_write=_FIRST_PROMPT, output=ROLES["maker"].least_tokens)))


def trial_price(past: Sequence[float], name: str, model: ModelInfo) -> tuple[float, str]:
    """Return the dollars that a trial will probably cost, and the basis of that figure."""
    if past:
        return mean(past), f"the mean cost of the maker in this repository's last {plural(len(past), 'run')}"
    calls = (Usage(input=_FIRST_PROMPT + turn * _GROWTH, output=_OUTPUT) for turn in range(_TURNS))
    basis = f"a guess, of {_TURNS} turns at the list prices of {name}, since no run here gives a better one"
    return to_dollars(cost_alone(calls, model)), basis
