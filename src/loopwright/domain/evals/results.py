"""What an evaluation found, from single trials up to the comparison of arms."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal

from loopwright.domain.base import Model
from loopwright.domain.errors import LoopwrightError
from loopwright.domain.evals.gain import Gain, paired_gain
from loopwright.domain.evals.gate import Decision, decide, reason
from loopwright.domain.statistics import mean
from loopwright.domain.text import plural

Grade = Literal["passed", "failed", "error"]
ArmName = Literal["none", "history", "memory"]


class TrialResult(Model):
    """One case, once, under one arm."""

    case: str
    arm: str
    repeat: int = 1
    outcome: Grade
    reason: str = ""
    out_of_budget: bool = False
    run: str = ""
    """The id of the agent's run, for `logs` and `diff`."""
    memory_version: str = ""
    cost_usd: float = 0.0
    turns: int = 0
    lesson: Literal["none", "unchecked", "checked"] | None = None
    """What distilling it added to memory. None if it was not distilled."""


class CaseResult(Model):
    id: str
    outcome: Grade
    """Passed if most of its graded repeats did; an error if none was graded."""
    reason: str = ""
    out_of_budget: bool = False
    pass_rate: float | None = None
    tags: list[str] = []
    held_out: bool = False


class Arm(Model):
    name: str
    passed: int
    failed: int
    errors: int
    out_of_budget: int
    """Counted apart from `errors`."""
    pass_rate: float | None
    cost_per_case_usd: float
    turns_per_case: float
    curve: list[float | None]
    """Each case's pass rate, in the suite's order."""
    first_third: float | None
    """The pass rate of those cases."""
    last_third: float | None
    coverage: float | None
    """Of the trials that taught something, the share whose lesson was checked."""


class Comparison(Model):
    arm: str
    against: str
    gain: Gain

    @property
    def sentence(self) -> str:
        return f"{self.arm.title()} against {self.against}. {self.gain.sentence}"


class Tried(Model):
    """An edit that went through the gate."""

    change: str
    edit: str
    decision: Decision
    state: str
    """What became of it in memory. A promoted edit may still wait for approval."""
    reason: str
    gain: Gain


class Rule(Model):
    """One rule of a Skill, and the gain of having it."""

    id: str
    text: str
    tokens: int
    gain: Gain

    @property
    def verdict(self) -> str:
        found = {"gain": "earns its tokens", "loss": "does harm", "too_few_cases": "too few cases to tell"}
        return found.get(self.gain.finding, "no effect shown")


class Shift(Model):
    """How the cases moved from one evaluation to another."""

    before: str
    after: str
    newly_passing: list[str]
    newly_failing: list[str]
    not_compared: list[str]
    """Missing, or an error, on one side."""
    gain: Gain


class Evaluation(Model):
    suite: str
    memory_version: str
    sequential: bool = False
    arms: list[Arm] = []
    gains: list[Comparison] = []
    edits: list[Tried] = []
    rules: list[Rule] = []
    shift: Shift | None = None
    trials: list[TrialResult] = []


def pass_rates(trials: Iterable[TrialResult], arm: str) -> dict[str, float]:
    """By case. An error is no evidence either way."""
    scores = defaultdict(list)
    for trial in trials:
        if trial.arm == arm and trial.outcome != "error":
            scores[trial.case].append(float(trial.outcome == "passed"))
    return {case: mean(each) for case, each in scores.items()}


def case_results(ids: list[str], trials: list[TrialResult], arm: str) -> list[CaseResult]:
    rates, last = pass_rates(trials, arm), {(t.case, t.outcome): t for t in trials if t.arm == arm}
    results = []
    for case in ids:
        rate = rates.get(case)
        outcome: Grade = "error" if rate is None else "passed" if rate > 0.5 else "failed"
        trial = last.get((case, outcome))
        facts = trial.model_dump(include={"reason", "out_of_budget"}) if trial else {"reason": "Not run."}
        results.append(CaseResult(id=case, outcome=outcome, pass_rate=rate, **facts))
    return results


def summarise_arm(ids: list[str], trials: list[TrialResult], arm: str) -> Arm:
    cases, own = case_results(ids, trials, arm), [trial for trial in trials if trial.arm == arm]
    graded = [trial for trial in own if trial.outcome != "error"]
    curve, third = [case.pass_rate for case in cases], max(len(cases) // 3, 1)
    return Arm(
        name=arm,
        passed=sum(case.outcome == "passed" for case in cases),
        failed=sum(case.outcome == "failed" for case in cases),
        errors=sum(case.outcome == "error" and not case.out_of_budget for case in cases),
        out_of_budget=sum(case.out_of_budget for case in cases),
        pass_rate=_average(curve),
        cost_per_case_usd=_average(trial.cost_usd for trial in graded) or 0,
        turns_per_case=_average(trial.turns for trial in graded) or 0,
        curve=curve,
        first_third=_average(curve[:third]),
        last_third=_average(curve[-third:]),
        coverage=_average(trial.lesson == "checked" for trial in own if trial.lesson not in (None, "none")),
    )


def comparisons(trials: list[TrialResult], arms: list[str]) -> list[Comparison]:
    """Each arm against each that knows less."""
    ordered = [arm for arm in ("memory", "history", "none") if arm in arms]
    return [
        Comparison(arm=arm, against=less, gain=paired_gain(pass_rates(trials, less), pass_rates(trials, arm)))
        for place, arm in enumerate(ordered)
        for less in reversed(ordered[place + 1 :])
    ]


def put_to_gate(
    trials: list[TrialResult], before: str, after: str, margin: float, least_cases: int
) -> tuple[Gain, Decision, str]:
    """An edit can cause errors, such as refusals, so it may not owe its promotion to leaving them out."""
    was = pass_rates(trials, before)
    gain = paired_gain(was, pass_rates(trials, after))
    decision = decide(gain, margin, least_cases)
    errors = [t for t in trials if t.arm == after and t.outcome == "error"]
    as_failures = [*trials, *(trial.model_copy(update={"outcome": "failed"}) for trial in errors)]
    at_worst = paired_gain(was, pass_rates(as_failures, after))
    if decision == "promoted" and decide(at_worst, margin, least_cases) != "promoted":
        doubt = f"But the edit had an error in {plural(len(errors), 'trial')}, enough to undo that gain."
        return gain, "inconclusive", f"{gain.sentence} {doubt}"
    return gain, decision, reason(gain, margin, least_cases)


def shown_arm(arms: Sequence[str]) -> str:
    """The one whose results are an evaluation's `cases`."""
    return "memory" if "memory" in arms else arms[-1]


def shift(before_id: str, before: list[CaseResult], after_id: str, after: list[CaseResult]) -> Shift:
    was, now = ({case.id: case.outcome for case in cases} for cases in (before, after))
    moves = {case: (was.get(case, "error"), now.get(case, "error")) for case in now | was}
    rates = ({c.id: c.pass_rate for c in cases if c.pass_rate is not None} for cases in (before, after))
    return Shift(
        before=before_id,
        after=after_id,
        newly_passing=[case for case, move in moves.items() if move == ("failed", "passed")],
        newly_failing=[case for case, move in moves.items() if move == ("passed", "failed")],
        not_compared=[case for case, move in moves.items() if "error" in move],
        gain=paired_gain(*rates),
    )


def compare(before_id: str, before: list[CaseResult], after_id: str, after: list[CaseResult]) -> Shift:
    """With nothing to compare, nothing newly fails, which must not be taken for a pass."""
    if {case.id for case in before}.isdisjoint(case.id for case in after):
        raise LoopwrightError(f"{before_id} and {after_id} share no case. Compare two runs of one suite.")
    moved = shift(before_id, before, after_id, after)
    if not moved.gain.cases:
        raise LoopwrightError(
            f"No case was graded in both {before_id} and {after_id}. `loopwright status` shows their errors."
        )
    return moved


def _average(values: Iterable[float | None]) -> float | None:
    known = [float(value) for value in values if value is not None]
    return mean(known) if known else None
