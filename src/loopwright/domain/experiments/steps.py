"""The small messages that pass between the Optimize workflow and its activities."""

from loopwright.domain.base import Model, Ref
from loopwright.domain.experiments.log import Step
from loopwright.domain.experiments.search import Search
from loopwright.domain.runs import RunState


class Searching(Model):
    """What an optimization continues as new with."""

    state: RunState
    search: Search


class Asking(Model):
    run: str
    wanted: int
    """0 asks for the analysis alone."""
    left: int
    structural: bool
    insists: bool
    open_lines: dict[int, int]
    gaps: Ref | None


class Proposed(Model):
    structural: bool
    builds_on: int | None
    hypothesis: Ref
    request: Ref


class Entered(Model):
    run: str
    step: Step
    hypothesis: Ref | None = None
    combines: int | None = None
    reason: str = ""
    evidence: Ref | None = None
    measurements: list[float] = []
    maker: str = ""
