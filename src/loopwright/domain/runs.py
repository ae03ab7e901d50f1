"""What starts a run, and what is pinned when it does."""

from datetime import timedelta
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from loopwright.domain.base import Duration, Model, Ref, Strict
from loopwright.domain.control import Control, Supervision
from loopwright.domain.criteria import Criterion
from loopwright.domain.errors import LoopwrightError
from loopwright.domain.options import Count, Dollars, Limits, Options, Tier
from loopwright.domain.routing import Lineup
from loopwright.domain.sandbox import Checkout, Site, Toolchain, Workspace
from loopwright.domain.status import Event, EventKind, RunStatus
from loopwright.domain.text import digest, one_line, plural

MAX_TEXT = 100_000
TASK_TIMEOUT = timedelta(seconds=5)
"""For workflow tasks. With the heartbeat's, it bounds how long a dead worker holds a run up."""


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


class RunInput(Strict):
    """What every kind of run accepts. Whatever is left out comes from the settings."""

    repo: Text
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
    settings: dict[str, Any] = {}
    toolchain: Toolchain | None = None

    def overrides(self) -> dict[str, Any]:
        flags = self.model_dump(include=set(Options.model_fields), exclude_defaults=True)
        return self.settings | flags


class GoalRequest(RunInput):
    goal: Text
    checks: Annotated[list[Text], Field(max_length=50)] = []
    continues: str | None = None
    """The id of an ended run whose work, gaps and steering this one starts from."""


class Legacy(Model):
    """What a run inherits from the one that it continues."""

    evidence: Ref | None = None
    submission: Ref | None = None
    steering: list[str] = []


class Spec(Model):
    """Everything pinned at the start. It lives in the store, and never changes."""

    request: GoalRequest
    goal: str
    criteria: list[Criterion]
    protected: list[str]
    site: Site
    base: str
    snapshot: bool
    """Whether the base is a commit made of the user's uncommitted edits."""
    start: str
    """Where the work starts: the base, unless it continues another run."""
    legacy: Legacy
    subjects: list[str]
    """What makes two runs the same work, so that a refusal in one can inform the other."""
    options: Options
    lineup: Lineup
    instructions: dict[str, str]
    """CLAUDE.md and AGENTS.md, by name, from the base commit."""
    warnings: list[str]


class Run(Model):
    """The handle that workflows pass around in place of the `Spec`."""

    key: str
    id: str
    root_key: str
    root_id: str
    queue: str
    base: str
    history_events: int

    def workspace(self, name: str, commit: str) -> Workspace:
        return Workspace(key=f"{self.key}-{name}", run=self.key, queue=self.queue, commit=commit)


class Checkpoint(Model):
    commit: str
    tree: str
    branch: str | None = None


class Opened(Model):
    """A new run, with the few pinned values that workflows decide by."""

    run: Run
    limits: Limits
    base_tree: str
    start: Checkpoint
    gaps: Ref | None
    submission: Ref | None
    steered: int
    checks: dict[str, tuple[int, str]]
    """Each command's stage and one-line form, by criterion."""
    flaky_reruns: int
    tiers: dict[Tier, str]
    model: str | None
    escalate_after: int
    require_approval: bool
    allow_deps: bool
    notes: list[tuple[EventKind, str]]


class RunState(Model):
    """What a run's workflow knows of itself. It survives continuing as new."""

    opened: Opened
    supervision: Supervision
    status: RunStatus
    evidence: Ref | None = None
    submission: Ref | None = None
    revision: int = 0

    def snapshot(self) -> "Snapshot":
        """The state as it is now, taking with it the events and steering that are not yet stored."""
        live, status = self.supervision, self.status
        if not status.ended:
            status.status, status.reason = live.status, live.reason
        status.requests = [] if status.ended else live.requests
        status.limits = live.limits
        self.revision += 1
        events, steering, live.events, live.steering = live.events, live.steering, [], []
        return Snapshot(
            run=self.opened.run.key,
            revision=self.revision,
            status=status.model_copy(),
            control=live.control,
            evidence=self.evidence,
            submission=self.submission,
            events=events,
            steering=steering,
        )


class Snapshot(Model):
    """What a run's workflow writes to the store whenever its state changes."""

    run: str
    revision: int
    status: RunStatus
    control: Control
    evidence: Ref | None = None
    submission: Ref | None = None
    events: list[Event] = []
    steering: list[str] = []


def check_id(run_id: str) -> str:
    if not (0 < len(run_id) <= 200 and run_id.isprintable() and run_id == run_id.strip().lstrip("-")):
        raise LoopwrightError(
            "An id is 1 to 200 printable characters, and starts with neither a space nor a dash."
        )
    return run_id


def run_key(first_execution: str) -> str:
    """Workflow ids are reused, Temporal's run ids never; and a retry mints the same key."""
    return digest(first_execution)


def left_out_warning(request: GoalRequest, checkout: Checkout) -> list[str]:
    if not checkout.dirty or request.include_uncommitted or request.base or request.continues:
        return []
    files = f"{plural(len(checkout.dirty), 'file')} ({one_line(', '.join(checkout.dirty))})"
    return [f"Uncommitted changes to {files} are left out. --include-uncommitted takes them in."]
