"""A run's state as its workflow holds it, and the snapshots that the workflow writes to the store."""

from datetime import timedelta
from typing import Literal

from loopwright.domain.common.base import Record, Ref
from loopwright.domain.common.text import digest
from loopwright.domain.runs.control import Control, NewEvent, Supervision
from loopwright.domain.runs.options import Limits, RoleName, Tier
from loopwright.domain.runs.rivals import Rival
from loopwright.domain.runs.status import EventKind, RunStatus, UiSummary
from loopwright.domain.runs.waits import Waiter
from loopwright.domain.workspace.credentials import FoundSecret
from loopwright.domain.workspace.environment import Workspace
from loopwright.domain.workspace.ignored import IgnoredFile

TASK_TIMEOUT = timedelta(seconds=5)
"""The limit on a workflow task. With the heartbeat's, it bounds how long a dead worker delays a run."""

RESET = (
    "It was reset in Temporal. A reset cannot take back what a run has spent or changed, so the run ended."
)

WORK = "make"
"""The name of the worktree whose files are the run's result."""

LAST_SNAPSHOT = "last_snapshot"
"""A workflow that could not store its ending leaves it in its memo, under this name."""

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
    maker: str = ""
    """The outside agent that is its maker, if any."""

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
    """The maker's proposals for memory, as the verifier sees them."""
    substance: str = ""
    """This is a digest of the change from the base, without its blank lines. It is empty for none."""
    words_count: bool = True
    """The maker's answer or proposals may be what the goal asks for, and so are part of the result."""
    left_out: list[str] = []
    """These files were too large for the commit."""
    withheld: list[FoundSecret] = []
    """The commit leaves out the changes to the files with these. Of very many, these are the first."""
    folder: str = ""
    """If anything was withheld, a person can read it here."""
    ignored: list[IgnoredFile] = []
    """Git ignores these new files, so the commit lacks them. Of very many, these are the first."""

    @property
    def ignored_work(self) -> list[str]:
        return [str(each) for each in self.ignored if each.is_deliberate]


class PendingMerge(Record):
    """A merge that the workflow makes before it verifies, since a conflict needs a goal."""

    commit: str
    label: str
    into: str = ""
    """By default it goes into the work so far."""


class SoloAgent(Record):
    """The agent of a run that consists of one agent."""

    role: RoleName
    model: str
    persona: str
    isolated: bool
    structured: bool


class RunContext(Record):
    """A new run, with the few values of its `Spec` that workflows need."""

    run: Run
    kind: str
    solo: SoloAgent | None
    tier: Tier
    attempts: int
    rivals: list[Rival] = []
    """These take the attempts in turn."""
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
    limits_are_stored: bool = False
    """The control row has the limits already, so work need not wait for the first record."""
    joins_steps: bool = False
    """Small steps share an activity or a workflow. In a run that 0.1.0 opened, each has its own."""
    finishes: bool = False
    posts: bool = False
    lands: bool = False
    merges: list[PendingMerge] = []
    needs_a_maker: bool = False
    """The base is not judged, since passing checks say nothing of a conflict that left no markers."""
    start_base: str = ""
    """Until a rebase has merged `start` with the run's base, this is the base of `start`."""
    verifies_first: bool = False
    """A result that only had to be brought up to date may pass with no maker."""
    captures_base: bool = False
    """A `verify` takes the base's screenshots too, for its report. A goal always does, for its maker."""
    grades: Literal["", "by_checks", "by_verifier"] = ""
    """How a verification grades a trial. One that does so asks no person."""
    uncommitted: str = ""
    """The user's checkout has changes to these files, and the run was not told to leave them out."""
    labels: dict[str, str] = {}
    """The search attributes that never change. Empty for a child, and if the server does not know them."""


class RunState(Record):
    """The state of a run's workflow. It survives continuing as new."""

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
    """The status that was last written to the search attributes."""
    unsaved: bool = False
    """Whether the run ends with work that it could not put on its branch. Its host then does that."""

    def snapshot(self) -> "Snapshot":
        """Take a snapshot, and move the unstored events and steering into it."""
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
            waiters=live.waiters,
            wants_glance=not self.glance or self.glance.evidence != self.evidence,
            unsaved=self.unsaved,
        )

    def take_back(self, snapshot: "Snapshot") -> None:
        """Keep the events and steering of a snapshot that was not stored, for the next one."""
        self.supervision.events[:0], self.supervision.steering[:0] = snapshot.events, snapshot.steering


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
    events: list[NewEvent] = []
    steering: list[str] = []
    waiters: list[Waiter] = []
    wants_glance: bool = False
    unsaved: bool = False

    @property
    def news(self) -> str:
        """The summary for Temporal's timeline. Other events come before steps, which have their own rows."""
        texts = [event.text for event in self.events if event.kind != "step"]
        return texts[-1] if texts else self.status.step


class SnapshotReceipt(Record):
    cost_usd: float
    asleep: float
    """The seconds of the snapshot's work in which no worker ran."""
    budget: float
    more_iterations: int
    """The iterations that `extend` has added to the root run."""
    glance: UiSummary | None = None
    retrying: str = ""


def run_key(first_execution: str) -> str:
    """Derive a key from Temporal's run id. Unlike a workflow id it is never reused, and a retry keeps it."""
    return digest(first_execution)
