"""What starts a run."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from loopwright.domain.common.base import Duration, UserInput
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import one_line, plural
from loopwright.domain.runs.options import Count, Dollars, Options, RoleName, Tier
from loopwright.domain.verify.scenes import Scene
from loopwright.domain.workspace.environment import Checkout, Toolchain
from loopwright.features.evals.schema.workflow import EvaluateRequest
from loopwright.features.experiments.schema.workflow import OptimizeRequest
from loopwright.features.fanout.schema import FanOutRequest
from loopwright.features.memory.schema.distill import DistillRequest
from loopwright.features.publishing.schema.posts import Publication
from loopwright.features.scripting.schema import ScriptRequest
from loopwright.features.triage.schema.workflow import TriageRequest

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


Text = Annotated[str, AfterValidator(_has_words)]


class Fired(UserInput):
    """The routine that started a run."""

    routine: str
    context: str | None = None
    """Where the store keeps the run's `context`, which a history then need not hold."""
    has_logs: bool = False
    """Whether that holds the logs of failed CI jobs."""
    open_fixes: list[str] = []
    """The branches that the run verifies again."""


class RunInput(UserInput):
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
