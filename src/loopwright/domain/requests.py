"""What starts a run."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, JsonValue, model_validator

from loopwright.domain.base import Duration, Strict
from loopwright.domain.errors import LoopwrightError
from loopwright.domain.evals.gate import LEAST_CASES, MARGIN
from loopwright.domain.evals.results import ArmName
from loopwright.domain.options import HOUR, Count, Dollars, Options, RoleName, Tier
from loopwright.domain.publishing import Publication
from loopwright.domain.sandbox import Checkout, Toolchain
from loopwright.domain.text import one_line, plural
from loopwright.domain.visual.scenes import Scene

MAX_TEXT = 100_000
MOST_CHECKS = 50
NO_GOAL = "The work meets its criteria"


def _has_words(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty; write it out, in quotes")
    if len(text) > MAX_TEXT:
        raise ValueError(f"it is over {MAX_TEXT:,} characters; put the detail in a file of the repository")
    if "\0" in text:
        raise ValueError("it holds a NUL character; pass plain text")
    text.encode()  # bytes that were not UTF-8 raise here, and not in the middle of the run
    return text


def _is_a_pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"it is not a regular expression ({error})") from None
    return text


Text = Annotated[str, AfterValidator(_has_words)]


class Fired(Strict):
    """The routine that started a run."""

    routine: str
    context: str | None = None
    """Where the store keeps the run's `context`, which a history then need not hold."""
    has_logs: bool = False
    """Whether that holds the logs of failed CI jobs."""
    open_fixes: list[str] = []
    """The branches that the run verifies again."""


class RunInput(Strict):
    """What every kind of run accepts. Whatever is left out comes from the settings."""

    goal: Text
    repo: Text
    checks: Annotated[list[Text], Field(max_length=MOST_CHECKS)] = []
    rubric: str | None = None
    """A file's path, absolute or from the repository's root."""
    rubric_text: Annotated[str, Field(max_length=MAX_TEXT)] | None = None
    visual: Scene | None = None
    """A page or an image that must look as the goal asks."""
    context: Annotated[str, Field(max_length=MAX_TEXT)] = ""
    """Text from outside, such as a log. Agents see it as data, and it never sets a criterion."""
    base: str | None = None
    include_uncommitted: bool = False
    model: str | None = None
    max_iterations: Count | None = None
    budget: Dollars | None = None
    timeout: Duration | None = None
    require_approval: bool | None = None
    protect: list[Text] = []
    allow_failing: list[Text] = []
    allow_test_changes: bool | None = None
    allow_deps: bool | None = None
    learn: bool | None = None
    publish: Publication | None = None
    settings: dict[str, Any] = {}
    toolchain: Toolchain | None = None
    fired: Fired | None = None

    @property
    def needs_a_model(self) -> bool:
        return True

    @property
    def workflow(self) -> str:
        """The type of the workflow that takes it."""
        return type(self).__name__.removesuffix("Request")

    def overrides(self) -> dict[str, Any]:
        flags = self.model_dump(include=set(Options.model_fields), exclude_defaults=True)
        return self.settings | flags


class GoalRequest(RunInput):
    kind: Literal["goal"] = "goal"
    continues: str | None = None
    """The id of an ended run whose work, gaps and steering this one starts from."""
    attempts: Annotated[int, Field(ge=1, le=32)] = 1
    tier: Tier = "worker"
    part: bool = False
    """For a child: it is one part of its parent's goal, which its agents are shown."""


class FanOutRequest(RunInput):
    kind: Literal["fanout"] = "fanout"
    plan: str | None = None
    """A file's path, like `rubric`."""
    plan_text: Annotated[str, Field(max_length=MAX_TEXT)] | None = None
    each: str | None = None
    plan_only: bool = False


class VerifyRequest(RunInput):
    kind: Literal["verify"] = "verify"
    goal: Text = NO_GOAL
    ref: str = "HEAD"
    rerun: str | None = None
    """The id of an ended run whose checks and guard are run again, with no model."""
    lands: Annotated[list[str], Field(max_length=100)] = []
    """The ids of verified runs, which are merged onto `ref` and judged together."""

    @property
    def needs_a_model(self) -> bool:
        return not self.rerun


class AgentRequest(RunInput):
    """One agent, in a throwaway worktree. Its last reply is the answer, and nothing verifies it."""

    kind: Literal["agent"] = "agent"
    role: RoleName = "assistant"
    tier: Tier | None = None
    agent: Annotated[str, Field(pattern=r"^[\w-]*$")] = ""
    """The name of a file in .claude/agents."""
    output_schema: dict[str, Any] | None = None
    isolated: bool = False
    """Keep its edits, as a commit."""


class ScriptRequest(RunInput):
    kind: Literal["script"] = "script"
    goal: Text = "Run a script"
    script: Text | None = None
    """Its source."""
    task: Text | None = None
    """What to have a script written for, in place of `script`."""
    approved: bool = False
    """Run the written script without asking."""
    args: dict[str, JsonValue] = {}

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.script is None) == (self.task is None):
            raise ValueError("Give a script or a task, and not both")
        return self


class DistillRequest(RunInput):
    """Upkeep of a repository's memory."""

    kind: Literal["distill"] = "distill"
    goal: Text = "Keep the memory in order"
    job: Literal["dream", "recheck"] = "dream"

    @property
    def needs_a_model(self) -> bool:
        return self.job != "recheck"


class TriageRequest(RunInput):
    kind: Literal["triage"] = "triage"
    goal: Text = "Triage the CI failures"
    log: Text | None = None
    """A file's path, like `rubric`. The worker reads it, so that no history holds it."""
    junit: Text | None = None
    last_good: Text | None = None
    reruns: Annotated[int, Field(ge=1, le=100)] = 5


class EvaluateRequest(RunInput):
    kind: Literal["evaluate"] = "evaluate"
    goal: Text = "Evaluate a suite"
    suite: Text | None = None
    """A file's path, like `rubric`, or the name of a Skill that has a suite."""
    target: Text | None = None
    """The name of a Skill or an agent file. Its own suite is the default."""
    job: Literal["run", "compound", "improve", "ablate"] = "run"
    arms: Annotated[list[ArmName], Field(min_length=1)] = ["memory"]
    repeats: Annotated[int, Field(ge=1, le=100)] = 1
    sequential: bool = False
    tags: list[str] = []
    rounds: Annotated[int, Field(ge=0, le=100)] = 3
    margin: Annotated[float, Field(ge=0, le=1)] = MARGIN
    least_cases: Count = LEAST_CASES
    user_skills: bool = True
    """Whether memory includes the Skills in the user's home."""

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        self.arms = list(dict.fromkeys(self.arms))
        if not (self.suite or self.target):
            raise ValueError("Give a `suite`, or the name of a Skill as `target`")
        if self.job != "run" and (self.sequential or self.arms != ["memory"]):
            raise ValueError("`arms` and `sequential` go only with the job `run`")
        return self


class OptimizeRequest(RunInput):
    kind: Literal["optimize"] = "optimize"
    metric: Text
    """A command. The metric is the last number that it prints, unless a field or a pattern names it."""
    direction: Literal["minimize", "maximize"]
    metric_field: Text | None = None
    metric_pattern: Annotated[Text, AfterValidator(_is_a_pattern)] | None = None
    metric_timeout: Duration = 12 * HOUR
    editable: list[Text] = []
    """Paths that experiments may change although they seem to be the metric's own."""
    target: float | None = None
    experiments: Annotated[int, Field(ge=1, le=500)] = 20
    parallel: Annotated[int, Field(ge=1, le=16)] = 1
    patience: Annotated[int, Field(ge=0, le=100)] = 2
    """How many more steps a line may take once it has fallen behind the best."""
    measurements: Annotated[int, Field(ge=3, le=50)] = 5
    overlap: bool = False

    @model_validator(mode="after")
    def _names_the_number_once(self) -> Self:
        if self.metric_field and self.metric_pattern:
            raise ValueError("Give `metric_field` or `metric_pattern`, and not both")
        return self

    def overrides(self) -> dict[str, Any]:
        """An experiment counts as an iteration, so that `extend` adds some."""
        return super().overrides() | {"max_iterations": self.max_iterations or self.experiments}


AnyRequest = Annotated[
    GoalRequest
    | OptimizeRequest
    | EvaluateRequest
    | TriageRequest
    | FanOutRequest
    | VerifyRequest
    | AgentRequest
    | ScriptRequest
    | DistillRequest,
    Field(discriminator="kind"),
]


def check_id(run_id: str) -> str:
    # Temporal counts bytes, and the ids of children add to this one.
    if not (
        run_id.isprintable() and 0 < len(run_id.encode()) <= 200 and run_id == run_id.strip().lstrip("-")
    ):
        raise LoopwrightError("An id is 1 to 200 bytes of printable text, with no space or dash first.")
    return run_id


def left_out_warning(request: RunInput, checkout: Checkout) -> list[str]:
    if (
        not checkout.dirty
        or isinstance(request, DistillRequest)
        or request.include_uncommitted
        or request.base
    ):
        return []
    files = f"{plural(len(checkout.dirty), 'file')} ({one_line(', '.join(checkout.dirty))})"
    if isinstance(request, EvaluateRequest):  # whose suite and memory are read from the checkout
        return [f"Cases start from a commit, so agents do not see uncommitted changes to {files}."]
    return [f"Uncommitted changes to {files} are left out. --include-uncommitted takes them in."]
