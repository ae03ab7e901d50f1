"""A run as its workflow knows it, and what that writes to the record."""

from datetime import timedelta
from typing import Literal

from loopwright.domain.common.base import Record, Ref
from loopwright.domain.common.text import digest
from loopwright.domain.runs.control import Control, Supervision
from loopwright.domain.runs.options import Limits, RoleName, Tier
from loopwright.domain.runs.status import Event, EventKind, RunStatus, UiSummary
from loopwright.domain.workspace.environment import Workspace

TASK_TIMEOUT = timedelta(seconds=5)
"""For workflow tasks. With the heartbeat's, it bounds how long a dead worker holds a run up."""

SEARCH_ATTRIBUTES = ("LoopwrightRepo", "LoopwrightKind", "LoopwrightRoutine", "LoopwrightStatus")
REPO, KIND, ROUTINE, STATUS = SEARCH_ATTRIBUTES


class Run(Record):
    """The handle that workflows pass around in place of the `Spec`."""

    key: str
    id: str
    root_key: str
    root_id: str
    queue: str
    base: str
    history_events: int

    @property
    def is_root(self) -> bool:
        return self.key == self.root_key

    def workspace(self, name: str, commit: str) -> Workspace:
        return Workspace(key=f"{self.key}-{name}", run=self.key, queue=self.queue, commit=commit)


class Checkpoint(Record):
    commit: str
    tree: str
    branch: str | None = None
    proposals: Ref | None = None
    """What the maker would like remembered, as the verifier is shown it."""


class SoloAgent(Record):
    """What a run of one agent asks of it."""

    role: RoleName
    model: str
    persona: str
    isolated: bool
    structured: bool


class RunContext(Record):
    """A new run, with the few pinned values that workflows decide by."""

    run: Run
    kind: str
    solo: SoloAgent | None
    tier: Tier
    attempts: int
    rerun: bool
    agents_at_once: int
    max_agents: int
    limits: Limits
    base_tree: str
    start: Checkpoint
    gaps: Ref | None
    submission: Ref | None
    steered: int
    checks: dict[str, tuple[int, str]]
    """Each command's stage and one-line form, by criterion."""
    verifiers: dict[str, tuple[int, str]]
    """Each verifier's first stage and model. The one that judges the rest is named ""."""
    scenes: dict[str, tuple[int, str]] = {}
    """Each scene's first stage and subject, by its key."""
    stages: list[str]
    accepted: bool
    learn: bool
    distill_timeout: float
    tiers: dict[Tier, str]
    model: str | None
    escalate_after: int
    require_approval: bool
    notes: list[tuple[EventKind, str]]
    posts: bool = False
    lands: bool = False
    grades: Literal["", "by_checks", "by_verifier"] = ""
    """For a verification that grades a trial, and so asks no person."""
    labels: dict[str, str] = {}
    """The search attributes that never change. Empty for a child, and if the server does not know them."""


class RunState(Record):
    """What a run's workflow knows of itself. It survives continuing as new."""

    opened: RunContext
    supervision: Supervision
    status: RunStatus
    baseline: Ref | None = None
    evidence: Ref | None = None
    submission: Ref | None = None
    revision: int = 0
    children: int = 0
    glance: UiSummary | None = None
    indexed: str = ""
    """The status that its search attributes give."""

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
            control=live.control if self.opened.run.is_root else None,
            root=self.opened.run.root_key,
            worked=(live.counted_to.timestamp() - live.just_worked, live.counted_to.timestamp()),
            baseline=self.baseline,
            evidence=self.evidence,
            submission=self.submission,
            events=events,
            steering=steering,
            wants_glance=not self.glance or self.glance.evidence != self.evidence,
        )


class Snapshot(Record):
    """What a run's workflow writes to the store whenever its state changes."""

    run: str
    revision: int
    status: RunStatus
    root: str
    control: Control | None
    worked: tuple[float, float]
    """The span that was last counted as work."""
    baseline: Ref | None = None
    evidence: Ref | None = None
    submission: Ref | None = None
    events: list[Event] = []
    steering: list[str] = []
    wants_glance: bool = False

    @property
    def news(self) -> str:
        """What the timeline says of it. A step has a row of its own there, so anything else comes first."""
        told = [event.text for event in self.events if event.kind != "step"]
        return told[-1] if told else self.status.step


class SnapshotReceipt(Record):
    cost_usd: float
    asleep: float
    """The seconds of the snapshot's work in which no worker ran."""
    budget: float
    more_iterations: int
    """What the tree's root has been extended by."""
    glance: UiSummary | None = None


def run_key(first_execution: str) -> str:
    """Workflow ids are reused, Temporal's run ids never; and a retry mints the same key."""
    return digest(first_execution)
