"""The small messages that pass between an evaluation's workflows and its activities."""

from loopwright.domain.base import Model, Ref
from loopwright.domain.evals.results import Grade
from loopwright.domain.runs import Run
from loopwright.domain.text import digest
from loopwright.domain.tickets import Outcome, Ticket


class Variant(Model):
    """What a trial's agent is given beside its case."""

    arm: str
    memory: Ref | None = None
    history: Ref | None = None


class Opening(Model):
    """A case is known by its place in the suite."""

    marks: list[str]
    train: list[int]
    memory: Ref
    history: Ref


class TrialTask(Model):
    run: Run
    case: int
    mark: str
    repeat: int
    variant: Variant

    @property
    def name(self) -> str:
        return f"case-{self.mark}-{self.variant.arm}-{self.repeat}"

    @property
    def title(self) -> str:
        return f"case {self.case + 1}, arm {self.variant.arm}, repeat {self.repeat}"

    @property
    def key(self) -> str:
        """Of its agent's run."""
        return digest(self.run.key, self.name)


class Attempt(Model):
    trial: TrialTask
    made: Outcome | None = None
    judged: Outcome | None = None
    trouble: str = ""


class Graded(Model):
    outcome: Grade
    out_of_budget: bool = False


class Lesson(Model):
    trial: TrialTask
    was: Grade | None = None
    """The case's outcome in the evaluation before, if that is why it is studied."""


class Candidate(Model):
    change: str
    variant: Variant
    cases: list[int]
    """The held-out cases that its proposer never saw."""


class Gating(Model):
    run: Run
    current: Variant
    candidate: Candidate


class Standing(Model):
    """Memory as it is now, within one evaluation."""

    run: Run
    variant: Variant
    round: int = 0
    improver: Outcome | None = None


class Study(Model):
    ticket: Ticket | None
    """None if no case failed."""


class Ablation(Model):
    rule: str
    variant: Variant


class Ablations(Model):
    run: Run
    current: Variant
    without: list[Ablation] = []


def mark_of(case_id: str) -> str:
    """Stands in the id of each of the case's runs, so that memory can say which case taught an entry."""
    return digest("case", case_id, length=8)
