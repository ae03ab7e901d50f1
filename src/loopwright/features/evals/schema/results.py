"""The results of an evaluation, as they are stored and shown in a run's status."""

from typing import Literal, get_args

from loopwright.domain.common.base import Record, Ref
from loopwright.domain.common.names import StoredResult
from loopwright.domain.common.text import dollars, plural
from loopwright.domain.runs.rivals import Rival

GainFinding = Literal["gain", "loss", "no_difference_shown", "too_few_cases"]

FEWEST_CASES = 6
"""Five coin tosses all come up heads more than 2.5% of the time, so five cases can show nothing."""

CHANCE = 0.025
"""The chance that the truth lies beyond one end of a 95% interval."""

GateDecision = Literal["promoted", "dropped", "inconclusive"]

MARGIN = 0.05
"""The least gain in pass rate that is worth an edit."""
LEAST_CASES = 8
SAVING = 0.05
"""The least share of the cost that an edit must save, if it passes no more cases."""
TOLERANCE = 0.15
"""An edit is no worse if it passed as many cases, and its interval rules out a loss of this size."""

Grade = Literal["passed", "failed", "error"]
ArmName = Literal["none", "history", "memory"]


class Gain(Record):
    """A difference in pass rate, from -1 to 1, with its 95% interval."""

    cases: int
    difference: float
    low: float
    high: float
    finding: GainFinding
    attempt: int = 1
    """For an edit, how many times the gate has tried it."""

    @property
    def sentence(self) -> str:
        if not self.cases:
            return "Too few cases to tell: no case has a result on both sides."
        measured = f"{_points(self.difference)} percentage points over {plural(self.cases, 'case')}"
        if self.finding == "too_few_cases":
            return f"Too few cases to tell: {measured}, and it takes at least {FEWEST_CASES}."
        opening = {"gain": "A gain", "loss": "A loss"}.get(self.finding, "No difference shown")
        return f"{opening}: {measured} (95% interval {_points(self.low)} to {_points(self.high)})."


def _points(rate: float) -> str:
    points = round(rate * 100, 1)
    return f"{points:+g}" if points else "0"


class Change(Record):
    """A paired change in cost or turns. `relative` and its 95% interval are shares, so -0.5 is a halving."""

    cases: int
    before: float
    """The mean for a case, as is `after`."""
    after: float
    relative: float
    low: float | None = None
    high: float | None = None
    finding: Literal["lower", "higher", "no_difference_shown", "too_few_cases"]

    @property
    def words(self) -> str:
        if self.low is None or self.high is None:
            return f"{_points(self.relative)}% (too few cases for an interval)"
        return f"{_points(self.relative)}% (95% interval {_points(self.low)}% to {_points(self.high)}%)"


class WithCosts(Record):
    """What changed beside the pass rate. Costs are those of `TrialResult.comparable_cost_usd`."""

    cost: Change | None = None
    turns: Change | None = None

    @property
    def cost_sentence(self) -> str:
        cost, turns = self.cost, self.turns
        if not (cost and cost.cases):
            return f"Turns changed by {turns.words}." if turns and turns.cases else ""
        rest = f"; turns by {turns.words}" if turns and turns.cases else ""
        amounts = f"from {dollars(cost.before)} to {dollars(cost.after)} a case"
        return f"Cost changed by {cost.words}, {amounts}{rest}."


class TrialResult(StoredResult):
    """One case, once, under one arm."""

    stored_kind = "TrialResult"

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
    comparable_cost_usd: float | None = None
    """The cost without grading. Where arms share a prompt, it is as if the trial had the cache to itself.

    0.1.0 did not record it.
    """
    turns: int = 0
    lesson: Literal["none", "unchecked", "checked"] | None = None
    """What distilling it added to memory. None if it was not distilled."""


class CaseResult(Record):
    id: str
    outcome: Grade
    """Passed if most of its graded repeats did; an error if none was graded."""
    reason: str = ""
    out_of_budget: bool = False
    pass_rate: float | None = None
    tags: list[str] = []
    held_out: bool = False
    broken: bool = False
    """Its check cannot run, so no agent tried it. Its outcome is `error`."""


class Arm(Record):
    name: str
    passed: int
    failed: int
    errors: int
    out_of_budget: int
    """These cases are not counted in `errors`, nor are broken ones."""
    pass_rate: float | None
    cost_per_case_usd: float
    turns_per_case: float
    curve: list[float | None]
    """Each case's pass rate, in the suite's order."""
    first_third: float | None
    """The pass rate over the first third of the suite."""
    last_third: float | None
    coverage: float | None
    """Of the trials that taught something, the share whose lesson was checked."""
    cost_usd: float = 0.0
    """What all its trials were billed, with their grading and errors."""
    cost_per_pass_usd: float | None = None
    """The cost of a graded case, without its grading, divided by the pass rate."""
    maker: str | None = None
    """This and `model` are set if the arms are makers or models."""
    model: str | None = None


class BestValue(Record):
    """Which of several makers or models does best for the money."""

    arm: str | None
    """It is None if the cases cannot tell."""
    sentence: str


class Comparison(WithCosts):
    arm: str
    against: str
    gain: Gain

    @property
    def heading(self) -> str:
        return f"{self.arm.title() if self.arm in get_args(ArmName) else self.arm} against {self.against}."

    @property
    def sentence(self) -> str:
        return f"{self.heading} {self.gain.sentence} {self.cost_sentence}".strip()


class GatedEdit(StoredResult, WithCosts):
    stored_kind = "Tried"

    change: str
    edit: str
    decision: GateDecision
    state: str
    """What became of it in memory. A promoted edit may still wait for approval."""
    reason: str
    gain: Gain


class RuleGain(StoredResult, WithCosts):
    """One rule of a Skill, and the gain of having it."""

    stored_kind = "Rule"

    id: str
    text: str
    tokens: int
    gain: Gain

    @property
    def verdict(self) -> str:
        found = {"gain": "earns its tokens", "loss": "does harm", "too_few_cases": "too few cases to tell"}
        costs = {"lower": "lowers the cost", "higher": "raises the cost"}
        by_cost = costs.get(self.cost.finding) if self.cost else None
        return found.get(self.gain.finding) or by_cost or "no effect shown"


class CaseChanges(StoredResult, WithCosts):
    stored_kind = "Shift"

    before: str
    after: str
    newly_passing: list[str]
    newly_failing: list[str]
    not_compared: list[str]
    """The cases that are missing, or had an error, on one side."""
    gain: Gain


class Evaluation(Record):
    suite: str
    memory_version: str
    sequential: bool = False
    arms: list[Arm] = []
    gains: list[Comparison] = []
    best_value: BestValue | None = None
    """It is set if the arms are makers or models."""
    edits: list[GatedEdit] = []
    rules: list[RuleGain] = []
    shift: CaseChanges | None = None
    trials: list[TrialResult] = []
    broken: dict[str, str] = {}
    """Why each case's check cannot run, by the case's id."""
    untried: dict[str, str] = {}
    """Why the gate left each candidate waiting, by the change's id."""


class CaseSummary(Record):
    id: str
    tags: list[str]
    held_out: bool


class SuiteSummary(StoredResult):
    """All that a report needs of the suite, without what its cases ask or expect."""

    stored_kind = "Outline"

    name: str
    path: str
    cases: list[CaseSummary]
    arms: list[str]
    sequential: bool
    suite: Ref
    memory: Ref
    history: Ref
    shown_arm: str
    """The arm whose results are the evaluation's `cases`."""
    rivals: dict[str, Rival] = {}
    """The maker and model of each arm, if that is how the arms differ."""
    broken: dict[str, str] = {}
    untried: dict[str, str] = {}

    @property
    def ids(self) -> list[str]:
        return [case.id for case in self.cases]


def version_of(memory: Ref) -> str:
    return memory[:12]
