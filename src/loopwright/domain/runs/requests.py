"""The requests that start a run."""

from functools import cache
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, SerializeAsAny, create_model, model_validator
from pydantic.json_schema import SkipJsonSchema

from loopwright.domain.agent.makers import BUILT_IN, MakerName
from loopwright.domain.common.base import Duration, Ref, UserInput, as_seconds, parse
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.secrets import mask
from loopwright.domain.common.text import slug
from loopwright.domain.runs.options import Count, Dollars, Limits, Options, RoleName, Tier
from loopwright.domain.runs.rivals import MakerOrSeveral, ModelOrSeveral, Rival, read_rivals
from loopwright.domain.verify.scenes import Scene
from loopwright.domain.workspace.check_folders import folder_inside
from loopwright.domain.workspace.environment import Toolchain
from loopwright.features import import_schemas
from loopwright.features.publishing.schema.issues import issue_name
from loopwright.features.publishing.schema.posts import Publication

MAX_TEXT = 100_000
MOST_CHECKS = 50
MOST_ATTEMPTS = 32
_FILLED_IN = ("kind", "toolchain", "fired", "part", "stored", "round", "racers")
_NOT_SHOWN = Annotated[None, SkipJsonSchema()]
NO_GOAL = "The work meets its criteria"
REPO_OF_THE_RUN = "(that of the run that it continues)"


def _has_words(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty; write it out, in quotes")
    if len(text) > MAX_TEXT:
        raise ValueError(f"it is over {MAX_TEXT:,} characters; put the detail in a file of the repository")
    if "\0" in text:
        raise ValueError("it holds a NUL character; pass plain text")
    text.encode()  # Invalid UTF-8 raises here, and not in the middle of the run.
    return text


Text = Annotated[str, AfterValidator(_has_words)]


class Fired(UserInput):
    """The routine that started a run."""

    routine: str
    context: str | None = None
    """The ref of the run's `context`, which keeps that text out of the history."""
    has_logs: bool = False
    """Whether that holds the logs of failed CI jobs."""
    issue: str | None = None
    """The ref of the issue that fired it, as the event gave it."""
    open_fixes: list[str] = []
    """The branches that the run verifies again."""
    fork: bool = False
    """Whether the event came from a fork, so that the run gets only what is public."""


class RunInput(UserInput):
    """What every kind of run accepts. Whatever is left out comes from the settings."""

    workflow: ClassVar[str]
    """The type of the workflow that takes it."""
    path_fields: ClassVar[set[str]] = {"rubric"}
    """The fields that name a file. The client makes them absolute, because the worker runs elsewhere."""

    kind: str
    goal: Text
    repo: Text
    folder: Annotated[str, AfterValidator(folder_inside)] | None = None
    """The request's own commands run in this folder of the repository; by default, the one `repo` names."""
    checks: Annotated[list[Text], Field(max_length=MOST_CHECKS)] = []
    rubric: str | None = None
    """A file's path, absolute or from the repository's root."""
    rubric_text: Annotated[str, Field(max_length=MAX_TEXT)] | None = None
    visual: Scene | None = None
    """A page or an image that must look as the goal asks."""
    context: Annotated[str, Field(max_length=MAX_TEXT)] = ""
    """Text from outside, such as a log. Agents see it as data, and it never sets a criterion."""
    delegated: bool = False
    """An agent wrote the goal or the feedback. Its words lift no protection, and are no correction."""
    base: str | None = None
    include_uncommitted: bool = False
    maker: MakerName | None = None
    """The agent that changes the code, such as claude-code. By default it is loopwright's own."""
    model: str | None = None
    max_iterations: Count | None = None
    budget: Dollars | None = None
    timeout: Duration | None = None
    require_approval: bool | None = None
    protect: list[Text] = []
    allow_failing: list[Text] = []
    allow_test_changes: bool | None = None
    run_anyway: bool | None = None
    allow_deps: bool | None = None
    learn: bool | None = None
    publish: Publication | None = None
    settings: dict[str, Any] = {}
    toolchain: Toolchain | None = None
    fired: Fired | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_rivals(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        given = read_rivals(given)
        if not (isinstance(rivals := given.get("rivals"), list | tuple) and rivals):
            return given
        if len(rivals) == 1:
            raise ValueError("`rivals` takes at least two. Give one as `maker` and `model`")
        if "rivals" not in cls.model_fields or given.get("continues"):
            raise ValueError("Only a new goal or an eval can compare makers or models. Name one of each")
        return {"attempts": len(rivals)} | given if "attempts" in cls.model_fields else given

    @property
    def compared(self) -> list[Rival]:
        """Return the makers and models that the run compares. Each is checked before any spend."""
        return []

    @property
    def needs_a_model(self) -> bool:
        return True

    @property
    def time_limit(self) -> float:
        """Return the `timeout` that it asks for, or the default. Until it is pinned, no file's is known."""
        try:
            return as_seconds(self.overrides().get("timeout") or Limits().timeout)
        except LoopwrightError:
            return Limits().timeout

    def overrides(self) -> dict[str, Any]:
        flags = self.model_dump(include=set(Options.model_fields), exclude_defaults=True)
        if self.compared and all(rival.maker for rival in self.compared):
            flags["maker"] = BUILT_IN  # The setting's maker has no part in the run, so it need not be ready.
        return self.settings | flags


class GoalRequest(RunInput):
    workflow = "Goal"

    kind: Literal["goal"] = "goal"
    issue: int | str | None = None
    """A GitHub issue to resolve, by its number or URL. With one, `goal` is optional, and adds your words."""
    continues: str | None = None
    """The id of an ended run to go on from. It gives the `goal`, the `repo` and the criteria."""
    feedback: Text | None = None
    """What to change in the work of `continues`. It becomes a criterion."""
    rebase: bool = False
    """Whether to bring the work of `continues` up to date with the branch that it is for, or `base`."""
    maker: MakerOrSeveral = None
    """The agent that changes the code, such as claude-code or codex:MODEL. Several of them race."""
    model: ModelOrSeveral = None
    """The maker's model. Several of them race."""
    rivals: Annotated[list[Rival], Field(max_length=MOST_ATTEMPTS)] = []
    """These take the attempts in turn. Several makers or models are short for it."""
    attempts: Annotated[int, Field(ge=1, le=MOST_ATTEMPTS)] = 1
    """How many try the goal at once; by default one for each rival."""
    racers: int = 0
    """This child is one of so many attempts, which have equal shares of the budget."""
    tier: Tier = "worker"
    part: bool = False
    """Whether this child is one part of its parent's goal, which its agents are shown."""
    stored: Ref | None = None
    """The ref of the real request, which keeps a review's words and CI's logs out of the history."""
    round: Literal["new", "again"] | None = None
    """A round starts from its pull request's head. "again" keeps the work that the last could not push."""

    @model_validator(mode="before")
    @classmethod
    def _as_a_revision(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if given.get("continues"):
            return {"goal": placeholder_goal(given["continues"]), "repo": REPO_OF_THE_RUN} | given
        if given.get("feedback") or given.get("rebase"):
            raise ValueError("`feedback` and `rebase` need `continues`, the id of the run that they are for")
        return given if given.get("issue") is None else given | {"goal": _goal_for_issue(given)}

    @model_validator(mode="after")
    def _every_rival_runs(self) -> Self:
        if self.attempts < (count := len(self.rivals)):
            raise ValueError(
                f"{count} makers or models need at least {count} attempts, not {self.attempts}. "
                "Raise --attempts, or leave it out"
            )
        return self

    @property
    def compared(self) -> list[Rival]:
        return self.rivals


def _goal_for_issue(given: dict[str, Any]) -> Any:
    """The goal holds none of the issue's words, since criteria, ids and memory are made from it."""
    if not (name := issue_name(given["issue"])):
        raise ValueError("`issue` must be an issue's number, such as 12, or its URL on GitHub")
    lead, words = f"Resolve issue #{name.number}", given.get("goal", "")
    if not isinstance(words, str) or words.partition("\n")[0] == lead:
        return words
    return f"{lead}\n\n{words}".strip()


class VerifyRequest(RunInput):
    workflow = "Verify"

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

    workflow = "Agent"

    kind: Literal["agent"] = "agent"
    role: RoleName = "assistant"
    tier: Tier | None = None
    agent: Annotated[str, Field(pattern=r"^[\w-]*$")] = ""
    """The name of a file in .claude/agents."""
    output_schema: dict[str, Any] | None = None
    isolated: bool = False
    """Whether its edits are kept, as a commit."""


Q = TypeVar("Q", bound=RunInput)


def request_from(kind: type[Q], **options: Any) -> Q:
    """Treat options that are not fields of the request as settings, and None as not given."""
    given = {name: value for name, value in options.items() if value is not None}
    fields = {name: given.pop(name) for name in list(given) if name in kind.model_fields}
    return parse(kind, **fields | {"settings": given | fields.get("settings", {})})


@cache
def request_types() -> dict[str, type[RunInput]]:
    """Return each run kind's request type. Features define theirs in their `schema`."""
    import_schemas()
    return _imported_types()


def _imported_types() -> dict[str, type[RunInput]]:
    return {each.model_fields["kind"].default: each for each in RunInput.__subclasses__()}


def input_schemas() -> dict[str, dict[str, Any]]:
    """Return the JSON Schema of each workflow type's input, without the fields that loopwright fills in."""
    schemas = {}
    for request in sorted(request_types().values(), key=lambda each: each.workflow):
        hidden: dict[str, Any] = dict.fromkeys(_FILLED_IN, (_NOT_SHOWN, None))
        public = create_model(request.workflow, __base__=request, settings=(Options, {}), **hidden)
        schema = schemas[request.workflow] = public.model_json_schema()
        schema["$defs"] = schema.pop("$defs")  # A reader wants the fields first.
    return schemas


def _as_its_kind(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    kind = value.get("kind", "")
    request_type = _imported_types().get(kind) or request_types().get(kind)  # A goal imports no feature.
    return request_type.model_validate(value) if request_type else value


AnyRequest = Annotated[SerializeAsAny[RunInput], BeforeValidator(_as_its_kind)]
"""A field that holds a request of any kind, and reads it back as that kind."""


def placeholder_goal(continues: str) -> str:
    return f"Continue {continues}"


def id_words(goal: str) -> str:
    """Return the start of a generated id, which also names a branch that may be pushed."""
    return slug(mask(goal).lower(), 32)


def check_id(run_id: str) -> str:
    # Temporal counts bytes, and the ids of children add to this one.
    fits = run_id.isprintable() and 0 < len(run_id.encode()) <= 200
    if not fits or run_id != run_id.strip().lstrip("-"):
        raise LoopwrightError("An id is 1 to 200 bytes of printable text, with no space or dash first.")
    return run_id


def within_limit(checks: list[str]) -> list[str]:
    """Drop repeated checks, and join those past the limit into one command."""
    checks = list(dict.fromkeys(checks))
    if len(checks) <= MOST_CHECKS:
        return checks
    return [*checks[: MOST_CHECKS - 1], " && ".join(f"({check}\n)" for check in checks[MOST_CHECKS - 1 :])]
