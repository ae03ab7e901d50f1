"""Whether an edit is kept: it must pass more held-out cases, or be no worse and cheaper."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from loopwright.domain.common.text import plural
from loopwright.features.evals.logic.costs import paired_change, passes_for_less
from loopwright.features.evals.logic.gain import paired_gain, pass_rates
from loopwright.features.evals.schema import results as schema
from loopwright.features.evals.schema.results import SAVING, TOLERANCE, Change, Gain, GateDecision

_ROUNDING = 1e-9


class Ruling(NamedTuple):
    gain: Gain
    decision: GateDecision
    why: str


def gate_decision(
    trials: list[schema.TrialResult],
    before: str,
    after: str,
    margin: float = schema.MARGIN,
    least_cases: int = schema.LEAST_CASES,
    attempt: int = 1,
) -> Ruling:
    """Judge the arm `after`, which has the edit. `attempt` counts the times that the gate has tried it."""
    seen = _Evidence(trials, before, after, margin, max(least_cases, schema.FEWEST_CASES))
    gain = seen.gain.model_copy(update={"attempt": attempt})
    if not (merit := seen.merit):
        return Ruling(gain, *_without_merit(seen))
    # An edit can cause errors, such as refusals, so it must win even if they count as failures.
    errors = sum(trial.arm == after and trial.outcome == "error" for trial in trials)
    if errors and not replace(seen, errors_fail=True).merit:
        doubt = f"But the edit had an error in {plural(errors, 'trial')}, enough to undo that."
        return Ruling(gain, "inconclusive", doubt)
    # Luck gets a new chance at each attempt. These chances add up to 1.65 times the first, at most.
    if attempt > 1 and not replace(seen, errors_fail=True, chance=schema.CHANCE / attempt**2).merit:
        doubt = f"But this is attempt {attempt} for the edit, and each needs stronger evidence than the last."
        return Ruling(gain, "inconclusive", doubt)
    return Ruling(gain, "promoted", merit)


@dataclass(frozen=True)
class _Evidence:
    trials: list[schema.TrialResult]
    before: str
    after: str
    margin: float
    least_cases: int
    errors_fail: bool = False
    chance: float = schema.CHANCE

    @cached_property
    def rates(self) -> tuple[dict[str, float], dict[str, float]]:
        return pass_rates(self.trials, self.before), pass_rates(self.trials, self.after, self.errors_fail)

    @cached_property
    def gain(self) -> Gain:
        return paired_gain(*self.rates, self.chance)

    @cached_property
    def cost(self) -> Change:
        return paired_change(self.trials, self.before, self.after, chance=self.chance)

    @property
    def costs_less(self) -> bool:
        return self.cost.high is not None and self.cost.high <= -SAVING

    @property
    def is_cheaper(self) -> bool:
        return self.costs_less and passes_for_less(self.trials, self.before, self.after, self.chance)

    @property
    def may_be_cheaper(self) -> bool:
        return self.cost.relative <= -SAVING

    @property
    def merit(self) -> str | None:
        """Say why the edit should be promoted, if it should."""
        gain, (was, now) = self.gain, self.rates
        if gain.cases < self.least_cases or gain.difference < -_ROUNDING:
            return None
        if gain.finding == "gain" and gain.difference >= self.margin - _ROUNDING:
            return f"That meets the margin of {_points(self.margin)}."
        if not self.is_cheaper:
            return None
        cheaper = f"It is no worse, and at least {SAVING:.0%} cheaper"
        if gain.low > -TOLERANCE:
            return f"{cheaper}: it passed as many cases, and a loss of {_points(TOLERANCE)} is ruled out."
        # No result on a small suite could rule out that loss, so there the edit may not lose a single case.
        if all(now[case] >= was[case] for case in was if case in now):
            unseen = f"so few cases could hide a loss of up to {_points(-gain.low)}"
            return f"{cheaper}: no case did worse, though {unseen}."
        return None


def _without_merit(seen: _Evidence) -> tuple[GateDecision, str]:
    gain, the_margin = seen.gain, f"the margin of {_points(seen.margin)}"
    if gain.finding == "loss":
        return "dropped", "The edit does harm."
    if gain.cases < seen.least_cases:
        return (
            "inconclusive",
            f"The gate needs {seen.least_cases} held-out cases with a result on both sides.",
        )
    if seen.is_cheaper:
        return "inconclusive", "The edit is cheaper, but it may be worse; try it on more cases."
    if gain.high < seen.margin and not seen.may_be_cheaper:
        return "dropped", f"Even at best, the edit falls short of {the_margin}, and it is no cheaper."
    # Dropping a good edit costs less than keeping a bad one, so it takes less proof.
    if gain.high < -gain.low / 3:
        return "dropped", "Over three quarters of the interval is below zero, so the edit probably does harm."
    if seen.costs_less:
        return "inconclusive", "The saving does not show on the cases that passed, so it may be giving up."
    return "inconclusive", f"The edit may or may not meet {the_margin}, or be cheaper; try it on more cases."


def _points(rate: float) -> str:
    return f"{round(rate * 100, 1):g} points"
