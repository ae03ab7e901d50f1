"""A routine as its file gives it, and as it was applied."""

import json
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from loopwright.domain.common.base import NonBlank, Record, UserInput
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.llm.access import Access
from loopwright.domain.runs.options import REPOSITORY_MAY_SET, Count, Options
from loopwright.domain.runs.requests import RunInput, request_types
from loopwright.domain.workspace.environment import Toolchain
from loopwright.features.publishing.schema.issues import Issue
from loopwright.features.publishing.schema.posts import require_a_pull_request
from loopwright.features.routines.schema.timing import Timing, read_timing

LONGEST_TEXT = 65_536

GitHubEvent = Literal[
    "pull_request", "workflow_run", "check_run", "issues", "issue_comment", "push", "release"
]
Repository = Annotated[str, Field(pattern=r"^[\w.-]+/[\w.-]+$")]

FOLDER = ".loopwright/routines"
_AT_ONCE_WITH_OVERLAP = 4
_SET_BY_THE_FIRING = {
    *("repo", "base", "ref", "context", "fired", "publish", "settings", "toolchain"),
    *("include_uncommitted", "continues", "feedback", "rebase", "rerun", "part", "stored", "round"),
}
_SOURCES_OF_TASKS = {"source", "issues"}
_HARMLESS = (REPOSITORY_MAY_SET - {"knowledge"}) | {
    "kind",
    "budget",
    "goal",
    "folder",
    "rubric",
    "rubric_text",
    *_SOURCES_OF_TASKS,
}
# `log` and `junit` could name any of the user's files, and `rivals` chooses makers.
_NOT_HARMLESS = {"approved", "log", "junit", "rivals"}
_LIFTS_A_SAFEGUARD = {"require_approval": False, "learn": True}


class GitHubTrigger(UserInput):
    """A `[[github]]` table of a routine. An empty list matches anything."""

    repository: Repository
    event: GitHubEvent
    actions: list[str] = []
    branches: list[str] = []
    labels: list[str] = []
    authors: list[str] = []
    merged: bool | None = None
    anyone: bool = False
    """Let anyone's issue or comment fire it, not only an owner's, member's or collaborator's."""


class Trigger(Record):
    """One firing. Nothing in it can change a routine's checks, limits or powers."""

    source: Literal["schedule", "api", "github", "manual"]
    key: str | None = None
    """Two firings of a routine with the same key are one."""
    text: Annotated[str, Field(max_length=LONGEST_TEXT)] = ""
    """This text is untrusted."""
    repository: Repository | None = None
    commit: Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")] | None = None
    """The commit that the event is about, such as a pull request's head."""
    base: Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")] | None = None
    fork: bool = False
    pull: int | None = None
    issue: int | None = None
    report: Issue | None = None
    """The issue itself, unless `issue` is the number of a pull request."""
    workflow_run: int | None = None


class RoutinePublishing(UserInput):
    pull_request: bool = False
    follow: bool = False
    issues: bool = False
    comment: bool = False
    """Comment on the pull request or issue that fired the routine."""
    repository: Repository | None = None

    @model_validator(mode="after")
    def _follows_a_pull_request(self) -> "RoutinePublishing":
        require_a_pull_request(self.follow, self.pull_request)
        return self


class Routine(UserInput):
    description: str = ""
    schedule: NonBlank | None = None
    timezone: NonBlank | None = None
    branch: Annotated[str, Field(pattern=r"^[^\s\x00-][^\s\x00]*$")] | None = None
    overlap: bool = False
    max_parallel: Count | None = None
    max_queued: Annotated[int, Field(ge=0, le=1000)] = 100
    max_per_hour: Count = 20
    pause_after: Count = 3
    digest: bool = True
    run: dict[str, Any]
    """The fields of a request, and settings."""
    publish: RoutinePublishing = RoutinePublishing()
    github: list[GitHubTrigger] = []

    @property
    def kind(self) -> str:
        return str(self.run.get("kind", "goal"))

    @property
    def at_once(self) -> int:
        return self.max_parallel or (_AT_ONCE_WITH_OVERLAP if self.overlap else 1)

    def split(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Split `run` into the request's own fields and the settings."""
        if self.kind not in request_types():
            raise LoopwrightError(f"`kind` is one of {', '.join(request_types())}, not {self.kind!r:.40}.")
        if fixed := sorted(self.run.keys() & _SET_BY_THE_FIRING):
            raise LoopwrightError(f"`{fixed[0]}` has no place under [run]. Remove it.")
        if "makers" in self.run:
            raise LoopwrightError("A routine may choose a maker, but not add one. Move that to config.toml.")
        models = self.run.get("models")
        entries = models.values() if isinstance(models, dict) else ()
        if any(isinstance(entry, dict) and entry.keys() & Access.model_fields for entry in entries):
            raise LoopwrightError("A routine may not say where a model is called. Move that to config.toml.")
        own = request_types()[self.kind].model_fields.keys() - Options.model_fields.keys()
        if misplaced := sorted((self.run.keys() - own) & Routine.model_fields.keys()):
            raise LoopwrightError(f"`{misplaced[0]}` belongs at the top of the file. Move it above [run].")
        fields = {name: value for name, value in self.run.items() if name in own}
        own |= _SOURCES_OF_TASKS if self.kind == "backlog" else set()  # Each firing makes `tasks` of these.
        return fields, {name: value for name, value in self.run.items() if name not in own}

    def powers(self, usual: Options) -> list[str]:
        """List what the routine asks for beyond what a repository's loopwright.toml may set."""
        own_fields = request_types()[self.kind].model_fields.keys() - RunInput.model_fields.keys()
        asked = {
            name: value
            for name, value in self.run.items()
            if name not in _HARMLESS | (own_fields - _NOT_HARMLESS)
            or (name in _LIFTS_A_SAFEGUARD and _LIFTS_A_SAFEGUARD[name] != getattr(usual, name) != value)
        }
        asked |= {f"publish.{name}": value for name, value in self.publish if value}
        asked |= {f"anyone ({each.repository}, {each.event})": True for each in self.github if each.anyone}
        return [f"{name} = {json.dumps(value, default=str)}" for name, value in asked.items()]


class AppliedRoutine(Record):
    """A routine as the store holds it. Edits to its file do nothing until it is applied again."""

    name: str
    repo: str
    routine: Routine
    branch: str
    timezone: str
    options: Options
    toolchain: Toolchain
    files: dict[str, str] = {}
    """Copies of the rubric, plan and script, used while the branch lacks them."""
    granted: list[str] = []
    active_since: datetime
    paused: bool = False
    why_paused: str = ""
    failures: int = 0

    @property
    def paused_itself(self) -> bool:
        """An owner's pause states no reason."""
        return self.paused and bool(self.why_paused)

    @property
    def timing(self) -> Timing | None:
        return read_timing(self.routine.schedule, self.timezone) if self.routine.schedule else None
