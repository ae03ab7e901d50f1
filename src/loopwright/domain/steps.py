"""The small messages that pass between workflows and the activities around a goal."""

from loopwright.domain.base import Model, Ref
from loopwright.domain.requests import AnyRequest
from loopwright.domain.runs import Opened, Run
from loopwright.domain.sandbox import Workspace
from loopwright.domain.tickets import ChildInput
from loopwright.domain.verdicts import Verdict


class OpenRun(Model):
    id: str
    execution: str
    request: AnyRequest | ChildInput


class SaveWork(Model):
    run: Run
    workspace: Workspace
    label: str


class VerifyTask(Model):
    opened: Opened
    name: str
    commit: str
    submission: Ref | None = None
    proposals: Ref | None = None
    stage: int = 0
    baseline: bool = False
    base_evidence: Ref | None = None
    """The baseline's `Verification`, for any commit but the base."""
    judge: bool = True
    warned: bool = False
    """Whether the maker was already sent back for changing a protected path, or there is no maker."""

    @classmethod
    def of_base(cls, opened: Opened, judge: bool = False) -> "VerifyTask":
        commit, stage = opened.run.base, len(opened.stages)
        return cls(opened=opened, name="baseline", commit=commit, stage=stage, baseline=True, judge=judge)

    @property
    def verifiers(self) -> dict[str, str]:
        """The model of each verifier that has something to judge at this stage."""
        return {name: model for name, (stage, model) in self.opened.verifiers.items() if stage <= self.stage}

    @property
    def checks(self) -> dict[str, str]:
        """A one-line form of each command that is due at this stage, by criterion."""
        return {name: command for name, (stage, command) in self.opened.checks.items() if stage <= self.stage}

    @property
    def scenes(self) -> dict[str, str]:
        """The subject of each scene that is due at this stage, by its key."""
        if self.baseline and self.opened.kind == "verify":  # only a maker is shown the base
            return {}
        return {key: subject for key, (stage, subject) in self.opened.scenes.items() if stage <= self.stage}


class Changes(Model):
    files: Ref
    diff: Ref


class Weigh(Model):
    evidence: Ref
    verifier: str
    answer: Ref | None


class Combine(Model):
    evidence: Ref
    verdicts: list[Verdict]


class Notice(Model):
    run: str
    revision: int


class Command(Model):
    workspace: Workspace
    command: Ref


class Ran(Model):
    result: Ref


class Answered(Model):
    run: str
    answer: Ref | None
