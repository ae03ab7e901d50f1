"""The small messages that pass between workflows and the activities around a goal."""

from loopwright.domain.base import Model, Ref
from loopwright.domain.runs import GoalRequest, Opened, Run
from loopwright.domain.sandbox import Workspace


class OpenRun(Model):
    id: str
    execution: str
    request: GoalRequest


class SaveWork(Model):
    run: Run
    workspace: Workspace
    label: str


class VerifyTask(Model):
    opened: Opened
    name: str
    commit: str
    submission: Ref | None = None
    stage: int = 0
    baseline: bool = False
    base_evidence: Ref | None = None
    """The baseline's `Verification`, for any commit but the base."""
    judge: bool = True
    warned: bool = False
    """Whether the maker was already sent back for changing a protected path, or there is no maker."""

    @property
    def checks(self) -> dict[str, str]:
        """A one-line form of each command that is due at this stage, by criterion."""
        return {name: command for name, (stage, command) in self.opened.checks.items() if stage <= self.stage}


class Changes(Model):
    files: Ref
    diff: Ref


class Weigh(Model):
    evidence: Ref
    answer: Ref | None


class Notice(Model):
    run: str
    revision: int
