"""The activities that verify a commit, and their inputs and results."""

from loopwright.domain.agent.schema import Conversation
from loopwright.domain.common.base import Record, Ref
from loopwright.domain.common.names import Activity
from loopwright.domain.runs.context import RunContext
from loopwright.domain.verify.verdicts import Verdict
from loopwright.domain.workspace.credentials import FoundSecret
from loopwright.domain.workspace.environment import Workspace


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


class DiffRefs(Record):
    files: Ref
    diff: Ref


class JudgementInput(Record):
    evidence: Ref
    verifier: str
    answer: Ref | None
    second: bool = False
    conversation: Conversation | None = None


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


class ConfirmChecksInput(Record):
    checking: CheckContext
    checks: dict[str, Ref]


class ConfirmedChecks(Record):
    checks: dict[str, Ref]
    """The results include their reruns."""
    original: Ref | None = None
    """This refers to a `BaseTestsOverlay`, if the checks passed and the tests or their runner changed."""
    original_commit: str | None = None
    commit_without_change: str | None = None
    """This has the new tests and the base's code, if the checks passed and both changed."""


class TallyInput(Record):
    run: str
    commit: str
    stage: int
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


READ_CHANGES = Activity[Workspace, DiffRefs]("read_changes")
RUN_CHECK = Activity[CheckCall, CheckOutput]("run_check")
CONFIRM_CHECKS = Activity[ConfirmChecksInput, ConfirmedChecks]("confirm_checks")
TALLY_CHECKS = Activity[TallyInput, Verdict]("tally_checks")
WEIGH_JUDGEMENT = Activity[JudgementInput, Verdict]("weigh_judgement")
COMBINE_VERDICTS = Activity[CombineVerdictsInput, Verdict]("combine_verdicts")
TAKE_SCREENSHOTS = Activity[SceneCall, CheckOutput]("take_screenshots")
