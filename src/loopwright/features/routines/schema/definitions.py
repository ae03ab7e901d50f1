"""A routine as its file gives it, and as it was applied."""

import json
import re
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from loopwright.domain.common.base import NonBlank, Record, UserInput
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.runs.options import REPOSITORY_MAY_SET, Count, Options
from loopwright.domain.runs.requests import RunInput, request_types
from loopwright.domain.workspace.environment import Toolchain
from loopwright.features.routines.schema.timing import Timing, read_timing

LONGEST_TEXT = 65_536

GitHubEvent = Literal[
    "pull_request", "workflow_run", "check_run", "issues", "issue_comment", "push", "release"
]
Repository = Annotated[str, Field(pattern=r"^[\w.-]+/[\w.-]+$")]

FOLDER = ".loopwright/routines"
_SET_BY_THE_FIRING = {
    *("repo", "base", "ref", "context", "fired", "publish", "settings", "toolchain"),
    *("include_uncommitted", "continues", "rerun", "part"),
}
_HARMLESS = (REPOSITORY_MAY_SET - {"knowledge"}) | {"kind", "budget", "goal", "rubric", "rubric_text"}
_NOT_HARMLESS = {"approved", "log", "junit"}  # the last two could name any file of the user's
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
    """Untrusted."""
    repository: Repository | None = None
    commit: Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")] | None = None
    """What the event is about, such as a pull request's head."""
    base: Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")] | None = None
    fork: bool = False
    pull: int | None = None
    issue: int | None = None
    workflow_run: int | None = None


class RoutinePublishing(UserInput):
    pull_request: bool = False
    issues: bool = False
    comment: bool = False
    """On the pull request or issue that fired it."""
    repository: Repository | None = None


class Routine(UserInput):
    description: str = ""
    schedule: NonBlank | None = None
    timezone: NonBlank | None = None
    branch: Annotated[str, Field(pattern=r"^[^\s\x00-][^\s\x00]*$")] | None = None
    overlap: bool = False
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

    def split(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """`run` as the request's own fields, and settings."""
        if self.kind not in request_types():
            raise LoopwrightError(f"`kind` is one of {', '.join(request_types())}, not {self.kind!r:.40}.")
        if fixed := sorted(self.run.keys() & _SET_BY_THE_FIRING):
            raise LoopwrightError(f"`{fixed[0]}` has no place under [run]. Remove it.")
        own = request_types()[self.kind].model_fields.keys() - Options.model_fields.keys()
        if astray := sorted((self.run.keys() - own) & Routine.model_fields.keys()):
            raise LoopwrightError(f"`{astray[0]}` belongs at the top of the file. Move it above [run].")
        fields = {name: value for name, value in self.run.items() if name in own}
        return fields, {name: value for name, value in self.run.items() if name not in own}

    def powers(self, usual: Options) -> list[str]:
        """What it asks for beyond what a repository's loopwright.toml could."""
        of_its_kind = (
            request_types()[self.kind].model_fields.keys() - RunInput.model_fields.keys() - _NOT_HARMLESS
        )
        asked = {
            name: value
            for name, value in self.run.items()
            if name not in _HARMLESS | of_its_kind
            or (name in _LIFTS_A_SAFEGUARD and _LIFTS_A_SAFEGUARD[name] != getattr(usual, name) != value)
        }
        asked |= {f"publish.{name}": value for name, value in self.publish if value}
        asked |= {f"anyone ({each.repository}, {each.event})": True for each in self.github if each.anyone}
        return [f"{name} = {json.dumps(value, default=str)}" for name, value in asked.items()]


class AppliedRoutine(Record):
    """What fires. It lives in the store, so a change to the file does nothing until it is applied."""

    name: str
    repo: str
    routine: Routine
    branch: str
    timezone: str
    options: Options
    toolchain: Toolchain
    files: dict[str, str] = {}
    """The rubric, plan and script as they were, for as long as the branch lacks them."""
    granted: list[str] = []
    active_since: datetime
    paused: bool = False
    why_paused: str = ""
    failures: int = 0

    @property
    def timing(self) -> Timing | None:
        return read_timing(self.routine.schedule, self.timezone) if self.routine.schedule else None


def filled(template: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """The template with what was given laid over it. None means not given."""
    tables = {name: filled(template.get(name, {}), v) for name, v in given.items() if isinstance(v, dict)}
    return template | {name: v for name, v in (given | tables).items() if v is not None and v != {}}


def with_repository(values: dict[str, Any], repository: str | None, branch: str) -> dict[str, Any]:
    """Templates leave out where their events come from."""
    unplaced = [table for table in values.get("github", []) if "repository" not in table]
    if unplaced and not repository:
        raise LoopwrightError("Say whose events fire it, with --github OWNER/NAME.")
    for table in unplaced:
        table |= {"repository": repository, "branches": table.get("branches", [branch])}
    return filled(values, {"publish": {"repository": repository}}) if "publish" in values else values


def check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", name):
        raise LoopwrightError(f"{name!r:.60} cannot name a routine. Use up to 40 letters, digits and dashes.")
    return name
