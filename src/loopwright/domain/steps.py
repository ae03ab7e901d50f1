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
    baseline: bool = False
    judge: bool = True


class CheckCall(Model):
    key: str
    workspace: Workspace
    criterion: str


class Checked(Model):
    result: Ref
    unrunnable: str | None = None


class Tally(Model):
    run: str
    commit: str
    checks: dict[str, Ref]


class Changes(Model):
    files: Ref
    diff: Ref


class Weigh(Model):
    evidence: Ref
    answer: Ref | None


class Notice(Model):
    run: str
    revision: int
