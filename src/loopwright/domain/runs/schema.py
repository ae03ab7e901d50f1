"""The activities that every run shares, their payloads, and those of child runs."""

from typing import Literal

from loopwright.domain.common.base import Record, Ref
from loopwright.domain.common.names import Activity
from loopwright.domain.common.text import digest
from loopwright.domain.runs.context import Checkpoint, Run, RunContext, Snapshot, SnapshotReceipt
from loopwright.domain.runs.hosts import HostRoute
from loopwright.domain.runs.options import Allowance
from loopwright.domain.runs.requests import AnyRequest
from loopwright.domain.runs.rivals import Rival
from loopwright.domain.runs.status import Ending, RunStatus, Stage
from loopwright.domain.workspace.environment import Workspace
from loopwright.features.publishing.schema.posts import Publication

CONFLICTS = "merge"
"""The phase of the child runs that resolve conflicts."""


class ChildTask(Record):
    name: str
    """Unique within the parent, and safe as a folder's name."""
    kind: Literal["goal", "agent", "verify"]
    request: Ref
    phase: str = ""
    commit: str | None = None
    """Where it starts, or what it judges. The parent's base by default."""
    submission: Ref | None = None
    seat: Ref | None = None
    """An `IsolatedSetup`, for a child that must not see what its parent sees."""
    publish: bool = False
    """Whether it gets a branch in the user's repository, or only a private ref."""
    branch: str = ""
    """The name of that branch, after the prefix. By default it is the child's id."""
    allowance: Allowance | None = None
    publication: Publication | None = None
    """What it posts itself, as it ends."""
    builds_on: list[str] = []
    retries: str = ""
    """The key of a run that failed at the same goal. The feedback that it was given still holds."""


class ChildInput(Record):
    parent: Run
    ticket: ChildTask

    @property
    def key(self) -> str:
        return child_key(self.parent.key, self.ticket.name)


def child_key(parent: str, name: str) -> str:
    return digest(parent, name)


class ChildResult(Ending):
    """How a child run ended. The rest is in its record, under `key`."""

    key: str
    id: str
    commit: str | None = None
    branch: str | None = None
    iterations: int = 0


class MergeInput(Record):
    run: str
    into: str
    commit: str
    label: str


class MergeResult(Record):
    commit: str
    conflicts: list[str]
    """Files that `commit` holds with conflict markers."""


class Conflict(Record):
    run: str
    piece: str
    """This names what was merged: a fan-out's piece, a run or a branch."""
    files: list[str]
    plan: Ref | None = None


class AdoptInput(Record):
    run: Run
    commit: str | None
    evidence_of: str | None = None


class AdoptResult(Record):
    branch: str | None
    commit: str | None = None
    """It is set if the commit is the result, even though it waits for its branch."""
    baseline: Ref | None = None
    evidence: Ref | None = None
    submission: Ref | None = None


class RivalInput(Record):
    run: str
    rival: Rival


class OpenRunInput(Record):
    id: str
    execution: str
    request: AnyRequest | ChildInput


class RefusedStart(Record):
    id: str
    execution: str
    goal: str
    repo: str
    ending: Ending


class SaveWorkInput(Record):
    run: Run
    workspace: Workspace
    label: str
    iteration: int = 0
    closing_words: Ref | None = None
    submission: Ref | None = None
    secrets_approved: bool = False
    """A person has allowed what the previous commit withheld."""


class Unfinished(Record):
    """The work that a run leaves, before its drafts are made into the commits of its result."""

    id: str
    commit: str
    status: str
    branch: str | None = None
    stages: list[Stage] = []
    evidence: Ref | None = None
    summary: str = ""
    """It says what the change is, if the run's goal does not."""

    @property
    def is_verified(self) -> bool:
        return self.status in ("verified", "already_satisfied")

    def verified_stages(self, count: int) -> set[str]:
        """Return their commits. The last of all `count` stages is verified only if the run is."""
        return {stage.commit for stage in self.stages[: count if self.is_verified else max(count - 1, 0)]}


class FinishInput(Record):
    run: str
    work: Unfinished
    may_ask: bool
    written: dict[str, Ref] = {}
    """The describer's answers, by draft."""


class Finished(Record):
    commit: str
    branch: str | None = None
    stages: list[Stage] = []
    unwritten: dict[str, Ref] = {}
    """If nothing was finished yet, these are the diffs that need a message, by draft."""


class NotifyInput(Record):
    run: str
    revision: int


class CommandInput(Record):
    workspace: Workspace
    command: Ref


class CommandOutput(Record):
    result: Ref


class VerificationRefs(Record):
    request: Ref
    submission: Ref | None


FIND_HOST = Activity[HostRoute, str]("find_host")
OPEN_RUN = Activity[OpenRunInput, RunContext]("open_run")
REFUSE_START = Activity[RefusedStart, RunStatus]("refuse_start")
RECORD = Activity[Snapshot, SnapshotReceipt]("record")
CLOSE_RUN = Activity[Snapshot, RunStatus]("close_run")
NOTIFY = Activity[NotifyInput, None]("notify")
SAVE_WORK = Activity[SaveWorkInput, Checkpoint]("save_work")
FINISH = Activity[FinishInput, Finished]("finish")
RUN_COMMAND = Activity[CommandInput, CommandOutput]("run_command")
MERGE = Activity[MergeInput, MergeResult]("merge")
ASK_TO_RESOLVE = Activity[Conflict, Ref]("ask_to_resolve")
ADOPT = Activity[AdoptInput, AdoptResult]("adopt")
ASK_FOR_A_RIVAL = Activity[str | RivalInput, Ref]("ask_for_a_rival")
PICK_BEST = Activity[list[str], int]("pick_best")
RELEASE = Activity[Workspace, None]("release")
