"""The messages that pass between an evaluation's workflows and its activities."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from loopwright.domain.common.base import Record, Ref
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.names import Activity
from loopwright.domain.common.text import digest, slug
from loopwright.domain.llm.routing import AUTO
from loopwright.domain.runs.context import Run
from loopwright.domain.runs.options import Count
from loopwright.domain.runs.requests import RunInput, Text
from loopwright.domain.runs.rivals import MakerOrSeveral, ModelOrSeveral, Rival
from loopwright.domain.runs.schema import ChildResult, ChildTask
from loopwright.domain.runs.status import Ending
from loopwright.features.evals.schema.results import LEAST_CASES, MARGIN, ArmName, Grade
from loopwright.features.memory.schema.distill import DistillTask

# These keep a history small. Each trial adds an entry, and each of a night's lessons adds three times that.
MOST_TRIALS = 3000
_MOST_IN_SEQUENCE = 1000
MOST_LESSONS = 200
_MOST_RIVALS = 8


class EvaluateRequest(RunInput):
    workflow = "Evaluate"

    kind: Literal["evaluate"] = "evaluate"
    goal: Text = "Evaluate a suite"
    suite: Text | None = None
    """A file's path, like `rubric`, or the name of a Skill that has a suite."""
    target: Text | None = None
    """The name of a Skill or an agent file. Its own suite is the default."""
    job: Literal["run", "compound", "improve", "ablate", "measure"] = "run"
    """`measure` compares memory with none on the cases that have any, or refuses if they are too few."""
    arms: Annotated[list[ArmName], Field(min_length=1)] = ["memory"]
    maker: MakerOrSeveral = None
    """The agent that attempts the cases, such as claude-code or codex:MODEL. Several are the arms."""
    model: ModelOrSeveral = None
    """The model that attempts the cases. Several are the arms."""
    rivals: Annotated[list[Rival], Field(max_length=_MOST_RIVALS)] = []
    """These are the arms, all with the same memory. Several makers or models are short for it."""
    repeats: Annotated[int, Field(ge=1, le=100)] = 1
    sequential: bool = False
    tags: list[str] = []
    rounds: Annotated[int, Field(ge=0, le=100)] = 3
    margin: Annotated[float, Field(ge=0, le=1)] = MARGIN
    least_cases: Count = LEAST_CASES
    user_skills: bool = True
    extra_suite: Text | None = None
    """The path of a file with further cases. `eval run` puts there the merged runs that the suite lacks."""

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        self.arms = list(dict.fromkeys(self.arms))
        if not (self.suite or self.target):
            raise ValueError("Give a `suite`, or the name of a Skill as `target`")
        if self.rivals:
            self._check_rivals()
        elif self.job == "measure" and not self.sequential:
            self.arms = list(dict.fromkeys(["none", *self.arms, "memory"]))
        elif self.job != "run" and (self.sequential or self.arms != ["memory"]):
            raise ValueError("`arms` and `sequential` go only with the job `run`")
        return self

    def _check_rivals(self) -> None:
        if self.job != "run" or self.sequential or len(self.arms) > 1:
            raise ValueError(
                "Makers or models as arms must differ in nothing else, so they go with one kind of memory "
                "in --arms, no --sequential, and only the job `run`"
            )
        if twice := [name for name in self.arm_names if self.arm_names.count(name) > 1]:
            raise ValueError(f"{twice[0]} is named twice. To try each case again, give --repeats")
        if any(rival.model == AUTO for rival in self.rivals):
            raise ValueError("A trial has no router, so `auto` cannot be an arm. Name the models")

    @property
    def compared(self) -> list[Rival]:
        return self.rivals

    @property
    def arm_names(self) -> list[str]:
        return [rival.name for rival in self.rivals] or list(self.arms)


def check_trial_count(trials: int, sequential: bool = False) -> None:
    most, what = (_MOST_IN_SEQUENCE, "sequential evaluation") if sequential else (MOST_TRIALS, "evaluation")
    if trials > most:
        raise LoopwrightError(
            f"That is {trials:,} trials, and one {what} takes at most {most:,}. "
            "Use fewer repeats or arms, or choose cases with --tag."
        )


class Variant(Record):
    """What a trial's agent is given beside its case."""

    arm: str
    memory: Ref | None = None
    history: Ref | None = None
    rival: Rival | None = None

    @property
    def label(self) -> str:
        """Name the arm in ids and folders. A model's name may hold any character."""
        return f"{slug(self.arm, 30)}-{digest(self.arm, length=4)}" if self.rival else self.arm


class OpenedSuite(Record):
    """A case is known by its index in the suite. `marks` holds each case's `mark_of`."""

    marks: list[str]
    train: list[int]
    memory: Ref
    history: Ref
    broken: list[int] = []
    """These cases' checks cannot run, so they get no trials."""


class TrialTask(Record):
    run: Run
    case: int
    mark: str
    repeat: int
    variant: Variant

    @property
    def name(self) -> str:
        return f"case-{self.mark}-{self.variant.label}-{self.repeat}"

    @property
    def title(self) -> str:
        return f"case {self.case + 1}, arm {self.variant.arm}, repeat {self.repeat}"

    @property
    def key(self) -> str:
        """Return the key of the trial's agent run."""
        return digest(self.run.key, self.name)


class TrialAttempt(Record):
    trial: TrialTask
    made: ChildResult | None = None
    judged: ChildResult | None = None
    trouble: str = ""


class TrialGrade(Record):
    outcome: Grade
    out_of_budget: bool = False


class Lesson(Record):
    trial: TrialTask
    was: Grade | None = None
    """The case's outcome in the evaluation before, if that is why it is studied."""


class Candidate(Record):
    change: str
    variant: Variant
    cases: list[int]
    """The held-out cases that its proposer never saw."""


class GateInput(Record):
    run: Run
    current: Variant
    candidate: Candidate


class EvaluationState(Record):
    """Memory as it is now, within one evaluation."""

    run: Run
    variant: Variant
    round: int = 0
    improver: ChildResult | None = None


class ImproverTask(Record):
    ticket: ChildTask | None
    """The improver's task, or None if no training case was graded."""
    all_pass: bool = False
    """No training case failed, so the improver looks for a saving."""


class Ablation(Record):
    rule: str
    variant: Variant


class Ablations(Record):
    run: Run
    current: Variant
    without: list[Ablation] = []


def mark_of(case_id: str) -> str:
    """Return the hash that names a case in its runs' ids, so that memory knows which case taught what."""
    return digest("case", case_id, length=8)


TRIAL_WORKFLOW = "Trial"

OPEN_SUITE = Activity[Run, OpenedSuite]("open_suite")
CONCLUDE = Activity[tuple[str, Ending], Ending]("conclude")
REMOVE_COPIES = Activity[str, None]("remove_copies")
STUDY_FAILURES = Activity[EvaluationState, ImproverTask]("study_failures")
UNSEAL_IMPROVER = Activity[EvaluationState, None]("unseal_improver")
PROPOSE_EDIT = Activity[EvaluationState, str]("propose_edit")
NEXT_CANDIDATE = Activity[EvaluationState, GateInput | None]("next_candidate")
GATE_CANDIDATE = Activity[GateInput, Variant]("gate_candidate")
LEAVE_OUT_RULES = Activity[Ablations, Ablations]("leave_out_rules")
WEIGH_RULES = Activity[Ablations, None]("weigh_rules")
CHOOSE_LESSONS = Activity[EvaluationState, list[Lesson]]("choose_lessons")
OPEN_LESSON = Activity[Lesson, DistillTask | None]("open_lesson")
UNSEAL_LESSON = Activity[Lesson, None]("unseal_lesson")
CLOSE_LESSON = Activity[Lesson, Variant]("close_lesson")
SEAL_CASE = Activity[TrialTask, ChildTask]("seal_case")
SEAL_GRADING = Activity[TrialAttempt, ChildTask | None]("seal_grading")
UNSEAL_TRIAL = Activity[TrialTask, None]("unseal_trial")
RECORD_TRIAL = Activity[TrialAttempt, TrialGrade]("record_trial")
