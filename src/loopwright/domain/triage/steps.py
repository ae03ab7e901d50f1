"""What the `Triage` workflow and its activities pass to each other."""

from loopwright.domain.base import Model, Ref
from loopwright.domain.runs import Run
from loopwright.domain.sandbox import Workspace
from loopwright.domain.status import Ending
from loopwright.domain.tickets import Outcome, Ticket


class Lead(Model):
    """An `Inquiry` so far."""

    inquiry: Ref
    commit: str | None
    """Where its next trial runs. None once the evidence is in."""


class Surveyed(Model):
    leads: list[Lead]
    left_out: Ref


class LeftOut(Model):
    notes: list[str]


class Probe(Model):
    workspace: Workspace
    inquiry: Ref


class Decide(Model):
    run: Run
    name: str
    inquiry: Ref


class Decided(Model):
    finding: Ref
    headline: str
    ticket: Ticket | None = None
    """The goal that is to fix it."""
    fix: Outcome | None = None


class Conclude(Model):
    run: Run
    decided: list[Decided]
    missing: int
    """The clusters that the run ended before it came to."""
    left_out: Ref


class Concluded(Model):
    digest: Ref
    ending: Ending
