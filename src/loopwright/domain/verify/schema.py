"""The activities that verify a commit, and their inputs and results."""

from typing import Literal

from loopwright.domain.agent.schema import Conversation
from loopwright.domain.common.base import Record, Ref
from loopwright.domain.common.names import Activity
from loopwright.domain.runs.context import RunContext
from loopwright.domain.verify.verdicts import DiffRefs, Verdict
from loopwright.domain.workspace.credentials import FoundSecret
from loopwright.domain.workspace.environment import Workspace

Mixture = Literal["checks", "original", "without-change"]
"""The checks run on a commit as it is, with the base's tests, or with the base's code."""


class VerifyTask(Record):
    opened: RunContext
    name: str
    commit: str
    submission: Ref | None = None
    proposals: Ref | None = None
    stage: int = 0
    baseline: bool = False
    base_evidence: Ref | None = None
    """This refers to the baseline's `Verification`, for any commit but the base."""
    judge: bool = True
    warned: bool = False
    """There is no maker to send back, so what it would be reminded of goes to a person at once."""
    earlier: Ref | None = None
    """This refers to the run's previous `Verification`."""
    maker: str = ""
    """This is the maker's model, if there is just one."""
    left_out: list[str] = []
    """These files were too large for the commit."""
    withheld: list[FoundSecret] = []
    """The commit leaves out the changes to the files with these."""
    reuses: bool = False
    """Results that earlier runs have kept may stand in for running the checks. Only a base's may."""
    beside_a_maker: bool = False
    """These are a base's reruns, and the maker is already at work."""

    @classmethod
    def of_base(cls, opened: RunContext, judge: bool = False, maker: str = "") -> "VerifyTask":
        return cls(
            opened=opened,
            name="baseline",
            commit=opened.run.base,
            stage=len(opened.stages),
            baseline=True,
            judge=judge,
            earlier=opened.gaps,
            maker=maker,
            reuses=True,
        )

    def but(self, **changes: object) -> "VerifyTask":
        return self.model_copy(update=changes)

    def checking(self, workspace: Workspace, mixture: Mixture, proved: dict[str, Ref]) -> "CheckContext":
        return CheckContext(
            workspace=workspace,
            baseline=self.baseline,
            base_evidence=self.base_evidence,
            original=mixture == "original",
            without_change=mixture == "without-change",
            criteria=list(self.checks),
            reuses=self.reuses,
            beside_a_maker=self.beside_a_maker,
            first=proved,
            proves=self.commit if mixture == "without-change" else "",
        )

    def tally(self, checked: "ConfirmedChecks") -> "TallyInput":
        shared = self.model_dump(include=TallyInput.model_fields.keys() & VerifyTask.model_fields.keys())
        return TallyInput(run=self.opened.run.key, checked=checked, **shared)

    @property
    def verifiers(self) -> dict[str, str]:
        return {name: model for name, (stage, model) in self.opened.verifiers.items() if stage <= self.stage}

    @property
    def checks(self) -> dict[str, str]:
        """Return a one-line form of each command that is due, by criterion."""
        return {name: command for name, (stage, command) in self.opened.checks.items() if stage <= self.stage}

    @property
    def scenes(self) -> dict[str, str]:
        """Return the subject of each scene that is due, by its key."""
        if self.baseline and self.opened.kind == "verify" and not self.opened.captures_base:
            return {}
        return {key: subject for key, (stage, subject) in self.opened.scenes.items() if stage <= self.stage}


class JudgementInput(Record):
    evidence: Ref
    verifier: str
    answer: Ref | None
    second: bool = False
    conversation: Conversation | None = None
    spent: Workspace | None = None
    """The verifier's worktree is to be removed too."""


class CombineVerdictsInput(Record):
    evidence: Ref
    verdicts: list[Verdict]


class CheckContext(Record):
    """The checks of one commit, in one worktree."""

    workspace: Workspace
    baseline: bool = False
    base_evidence: Ref | None = None
    original: bool = False
    """The worktree has the base commit's tests and runner."""
    without_change: bool = False
    """The worktree has the new tests and the base commit's code."""
    criteria: list[str] = []
    """These are all the checks of the round, in order."""
    reuses: bool = False
    beside_a_maker: bool = False
    rerun: int = 0
    rounds: int = 0
    """This many rounds are planned, if that is known."""
    first: dict[str, Ref] = {}
    """These are the first results on this commit or, for a mixture, on the commit that it is made from."""
    proves: str = ""
    """With the base's code, this is the commit to be proved."""
    in_company: bool = False
    """This rerun may share the machine with other reruns, or with an agent's commands."""
    alone: bool = False
    """No other check may run meanwhile."""

    @property
    def title(self) -> str:
        """Return the name of its row in Temporal's UI."""
        title = self.label if self.original or self.without_change else "check"
        return f"{title}, run {self.rerun + 1}" if self.rerun else title

    @property
    def label(self) -> str:
        if self.original or self.without_change:
            return "with the base's tests" if self.original else "with the base's code"
        return "at the base" if self.baseline else ""


class CheckCall(Record):
    checking: CheckContext
    criterion: str


class SceneCall(Record):
    workspace: Workspace
    scene: str


class CheckOutput(Record):
    result: Ref
    unrunnable: str | None = None
    """This says why the check cannot pass. It ends a root run at its baseline."""
    stops: bool = False
    """The environment is at fault, so the run ends here even if it is a child."""
    is_repeatable: bool = False
    """Nothing suggests that the machine, and not the commit, decided the result."""


class ConfirmChecksInput(Record):
    checking: CheckContext
    checks: dict[str, Ref]
    reruns: list[dict[str, Ref]] = []
    tally: "TallyInput | None" = None
    """If no more evidence is to come, the checks are tallied at once with this."""


class DueReruns(Record):
    """Rounds that the workflow is to run at once, each in a worktree of its own."""

    numbers: list[int]
    criteria: list[str]
    rounds: int
    alone: bool
    can_wait: bool
    """An agent may start before they have ended."""

    def checking(self, request: ConfirmChecksInput, number: int) -> CheckContext:
        planned = self.model_dump(include={"criteria", "rounds", "alone"})
        own = {"rerun": number, "first": request.checks, "in_company": True}
        return request.checking.model_copy(update=planned | own)


class ConfirmedChecks(Record):
    checks: dict[str, Ref]
    """The results include their reruns."""
    original: Ref | None = None
    """This refers to a `BaseTestsOverlay`, if the checks passed and the tests or their runner changed."""
    original_commit: str | None = None
    commit_without_change: str | None = None
    """This has the new tests and the base's code, if the checks passed and both changed."""
    takes_turns: bool = False
    """Two rounds must not interleave, since a check may leave something outside for the next one."""
    due: DueReruns | None = None
    released: bool = False
    """The worktree has been removed, since no rerun is due."""
    verdict: Verdict | None = None


class TallyInput(Record):
    run: str
    commit: str
    stage: int
    judge: bool = False
    baseline: bool = False
    base_evidence: Ref | None = None
    warned: bool = False
    earlier: Ref | None = None
    maker: str = ""
    left_out: list[str] = []
    withheld: list[FoundSecret] = []
    checked: ConfirmedChecks
    originals: dict[str, Ref] = {}
    """These are the same checks, run with the base commit's tests and runner."""
    without_change: dict[str, Ref] = {}
    """These are the same checks, run with the new tests and the base commit's code."""
    sights: dict[str, Ref] = {}
    """Each scene's key leads to its `CaptureResult`."""
    judged: Ref | None = None
    """Verifiers gave this `Verification` before the checks had all run."""


READ_CHANGES = Activity[Workspace, DiffRefs]("read_changes")
RUN_CHECK = Activity[CheckCall, CheckOutput]("run_check")
CONFIRM_CHECKS = Activity[ConfirmChecksInput, ConfirmedChecks]("confirm_checks")
TALLY_CHECKS = Activity[TallyInput, Verdict]("tally_checks")
WEIGH_JUDGEMENT = Activity[JudgementInput, Verdict]("weigh_judgement")
COMBINE_VERDICTS = Activity[CombineVerdictsInput, Verdict]("combine_verdicts")
TAKE_SCREENSHOTS = Activity[SceneCall, CheckOutput]("take_screenshots")
