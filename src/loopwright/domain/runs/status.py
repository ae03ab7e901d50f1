"""A run as users see it: from the CLI, the client, the `status` query and the workflow's result."""

import shlex
from datetime import datetime
from typing import Literal, get_args

from pydantic import JsonValue

from loopwright.domain.common.base import Record, Ref
from loopwright.domain.common.text import dollars, one_line, short_command
from loopwright.domain.llm.models import Usage
from loopwright.domain.runs.fates import Fate
from loopwright.domain.runs.options import Limits
from loopwright.domain.runs.progress import RunningCommand
from loopwright.domain.verify.guard.report import GuardReport
from loopwright.domain.verify.proof.report import Proof
from loopwright.domain.verify.verdicts import CriterionResult
from loopwright.domain.workspace.changes import FileChange
from loopwright.domain.workspace.network import RefusedHost
from loopwright.features.backlog.schema.tasks import TaskStatus, holding
from loopwright.features.evals.schema.results import CaseResult, Evaluation
from loopwright.features.experiments.schema.log import Experiment, Metric
from loopwright.features.following.schema.follower import Following
from loopwright.features.publishing.schema.posts import Post
from loopwright.features.triage.schema.findings import TriageFinding

Live = Literal["running", "paused", "waiting"]
Success = Literal["verified", "already_satisfied", "completed"]
Failure = Literal[
    "blocked",
    "stalled",
    "max_iterations",
    "out_of_budget",
    "timed_out",
    "refused",
    "unverified",
    "rejected",
    "cancelled",
    "error",
]
EventKind = Literal[
    "step", "verdict", "control", "ignored", "waiting", "routing", "memory", "refusal", "warning"
]
_MOST_CRITERIA = 20
LIVE: tuple[str, ...] = get_args(Live)
SUCCESS: tuple[str, ...] = get_args(Success)


class Ending(Record):
    status: Success | Failure
    reason: str
    unpublished: list[str] = []

    @property
    def succeeded(self) -> bool:
        return self.status in SUCCESS and not self.unpublished

    def after_publishing(self, problems: list[str]) -> "Ending":
        """The status stays, since the work is as good as it was. The reason gains the first problem."""
        reason = " ".join([self.reason, *problems[:1]])
        return Ending(status=self.status, reason=reason, unpublished=problems)

    def before_publishing(self) -> "Ending":
        added = "".join(f" {problem}" for problem in self.unpublished[:1])
        return Ending(status=self.status, reason=self.reason.removesuffix(added))


class ApprovalRequest(Record):
    """A question that waits for a person."""

    id: str
    question: str
    commit: str | None
    expires_at: datetime
    asked_by: str = ""
    """The id of the run that asks, which may be a part of this one."""
    diff: str = ""
    """The change at `commit`, clipped. The client fills it in."""


class Stage(Record):
    """A stage of a staged rubric that was verified, and the commit at which it was."""

    name: str
    commit: str


class ChildStatus(Record):
    """A run within a run. Its id works wherever a run's does."""

    id: str
    phase: str
    status: str
    goal: str
    activity: str
    cost_usd: float


class Attempt(Record):
    """One of several tries at a whole goal. `files`, `added` and `removed` are the size of its change."""

    number: int
    id: str
    maker: str
    model: str
    status: str
    reason: str
    iterations: int
    cost_usd: float
    files: int
    added: int
    removed: int
    kept: bool


class Cost(Record):
    role: str
    model: str
    calls: int
    usage: Usage
    cost_usd: float
    estimated_usd: float
    """The part of `cost_usd` that is a guess, because a stream broke before its usage arrived."""

    @property
    def shown(self) -> str:
        tokens = self.usage.prompt + self.usage.output
        return dollars(self.cost_usd) if self.cost_usd or not tokens else f"{tokens:,} free tokens"


class Event(Record):
    kind: EventKind
    text: str
    at: datetime
    position: int = 0


class RunStatus(Record):
    id: str
    kind: str = "goal"
    status: Live | Success | Failure = "running"
    reason: str = ""
    next_step: str = ""
    step: str = "starting"
    iterations: int = 0
    branch: str | None = None
    base: str | None = None
    commit: str | None = None
    answer: str | None = None
    cost_usd: float = 0.0
    pull_request: str | None = None
    published: list[Post] = []
    unpublished: list[str] = []
    """Why posts that were asked for were not made. With any, the run has not succeeded."""
    continues: str | None = None
    """The id of the run that this one revises."""
    continued_by: str | None = None
    """The id of the run that revises this one. Lists show only the newest run of such a chain."""
    fate: Fate | None = None
    """What became of its result, or of its chain's. It is None while there is none."""
    discarded: str | None = None
    """Why a person discarded it."""
    dismissed: bool = False
    """It had no result when it was discarded, so it has no fate."""
    requests: list[ApprovalRequest] = []
    stages: list[Stage] = []
    limits: Limits = Limits()
    started_at: datetime | None = None
    ended_at: datetime | None = None
    # The store adds the rest, so that a history does not hold it again at every step.
    goal: str = ""
    repo: str = ""
    includes_uncommitted: bool = False
    withheld_edits: list[str] = []
    """These uncommitted files look like secrets, so the run did not take them."""
    unsaved: str = ""
    """Why the work of an ended run is not on its branch yet. Its host keeps trying."""
    activity: str = ""
    """The latest tool call."""
    commands: list[RunningCommand] = []
    """The checks, installs and slow commands that are under way, with those of its parts."""
    ui: str | None = None
    """Its page in Temporal's UI, while the server runs. The client fills it in."""
    script: str | None = None
    output: JsonValue = None
    """A script's last expression."""
    criteria: list[CriterionResult] = []
    judged_commit: str | None = None
    """The commit that `criteria` were last judged at."""
    guard: GuardReport = GuardReport()
    proof: Proof | None = None
    """Why the result can be believed. It is None for one that has not passed."""
    changes: list[FileChange] = []
    commit_message: str = ""
    """The subject and body of a verified result's last commit, without its trailers."""
    unsigned: str = ""
    """Why the commit is not signed, if the owner's git signs commits."""
    holds_discarded: list[str] = []
    """For a backlog's task, the ids of the results that its own is built on and that were discarded since."""
    closing_words: str = ""
    """The maker's last message. Nobody has checked it."""
    remarks: list[str] = []
    """What the verifiers said of the result."""
    following: list[Following] = []
    """How each pull request that is or was followed stands. A triage may have several."""
    refused_hosts: list[RefusedHost] = []
    """Its commands asked for these, and the sandbox refused."""
    children: list[ChildStatus] = []
    attempts: list[Attempt] = []
    tasks: list[TaskStatus] = []
    """A backlog's tasks. In a list of runs, it also has the goals of a script, a fan-out or a triage."""
    failures: list[TriageFinding] = []
    """A triage's findings."""
    cases: list[CaseResult] = []
    """An evaluation's results."""
    evaluation: Evaluation | None = None
    metric: Metric | None = None
    experiments: list[Experiment] = []
    costs: list[Cost] = []
    token_budget: int | None = None
    """The most tokens that its free models may use, if it has any. A child shares its root's."""
    events: list[Event] = []

    @property
    def ended(self) -> bool:
        return self.status not in LIVE

    @property
    def spend(self) -> str:
        """Say what it has used of its budget, and of its free tokens."""
        money = f"{dollars(self.cost_usd)} of {dollars(self.limits.budget)}"
        free = sum(cost.usage.prompt + cost.usage.output for cost in self.costs if not cost.cost_usd)
        return f"{money}, and {free:,} of {self.token_budget:,} free tokens" if self.token_budget else money

    @property
    def has_begun(self) -> bool:
        """Whether its settings and base are pinned. A start that was refused never gets that far."""
        return self.base is not None

    @property
    def succeeded(self) -> bool:
        """Whether all that was asked for happened. A command exits 0 exactly then."""
        return self.status in SUCCESS and not self.unpublished

    @property
    def caveat(self) -> str:
        """A warning if the result holds discarded work, or is newer than its evidence."""
        if self.holds_discarded:
            return holding(self.holds_discarded)
        judged = self.judged_commit
        if self.succeeded or not (judged and self.commit) or judged == self.commit:
            return ""
        return f"The criteria were last judged at {judged[:12]}, not at the result, {self.commit[:12]}."


class UiSummary(Record):
    """The stored facts that Temporal's UI shows. A history holds them once for each verification."""

    goal: str = ""
    criteria: list[tuple[str, bool | None]] = []
    left_out: int = 0
    evidence: Ref | None = None
    """The verification that it was read from."""

    @classmethod
    def of(cls, run: RunStatus, evidence: Ref | None, is_root: bool) -> "UiSummary":
        criteria = shown = run.criteria
        if len(criteria) > _MOST_CRITERIA:
            shown = sorted(criteria, key=lambda each: each.met is not False)[:_MOST_CRITERIA]
        has_goal = is_root or run.kind == "goal"  # A child agent's goal is only its prompt.
        return cls(
            goal=one_line(run.goal, 200) if has_goal else "",
            criteria=[(short_command(each.text), each.met) for each in shown],
            left_out=len(criteria) - len(shown),
            evidence=evidence,
        )


def how_to_continue(run_id: str) -> str:
    return f'`loopwright continue {shlex.quote(run_id)} "FEEDBACK"` sends it back with your words.'


def announcement(run: RunStatus) -> tuple[str, str] | None:
    """Return a notice's title and body, if the run has ended or needs a person."""
    if run.status == "running":
        return None
    lines = [one_line(run.goal, 300), run.reason, f"Cost: {dollars(run.cost_usd)}", f"Next: {run.next_step}"]
    lines += [post.url for post in run.published]
    but = ", but not published" if run.unpublished and run.status in SUCCESS else ""
    return f"loopwright {run.id}: {run.status}{but}", "\n".join(lines)
