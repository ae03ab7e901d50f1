"""The small messages that pass between the Distill workflow and its activities."""

from loopwright.domain.base import Model, Ref
from loopwright.domain.runs import Opened
from loopwright.domain.sandbox import Workspace
from loopwright.domain.status import Ending


class DistillTask(Model):
    opened: Opened
    name: str = "distill"
    commit: str
    branch: str | None = None
    ending: Ending | None = None


class Dossier(Model):
    """What a distiller reads."""

    record: Ref
    entries: Ref


class Gather(Model):
    run: str
    answer: Ref | None
    with_the_makers: bool


class Gathered(Model):
    proposals: Ref
    count: int
    has_proofs: bool


class ProofCall(Model):
    workspace: Workspace
    proposals: Ref


class Proved(Model):
    runs: Ref


class Examination(Model):
    """Proposals on their way into memory, with what has been found so far."""

    run: str
    job: str
    proposals: Ref
    branch: str | None = None
    at_base: Ref | None = None
    at_result: Ref | None = None
    judgement: Ref | None = None
