"""What passes between a fan-out and its activities, and how a fan-out ends."""

from loopwright.domain.base import Model, Ref
from loopwright.domain.plans import Step
from loopwright.domain.status import Ending
from loopwright.domain.text import one_line, plural
from loopwright.domain.tickets import Outcome


class ReadPlan(Model):
    run: str
    planner: str | None = None
    """The key of the run that wrote it, unless the user did."""


class Planned(Model):
    plan: Ref
    steps: list[Step]


class Conflict(Model):
    run: str
    plan: Ref
    piece: str
    files: list[str]


class Whole(Model):
    run: str
    plan: Ref
    pieces: dict[str, str]
    """The key of each merged piece's run."""


class Confirming(Model):
    run: str
    child: str


class Judging(Model):
    request: Ref
    submission: Ref | None


def fanout_ending(failed: dict[str, Ending], whole: Outcome | None, total: int) -> Ending:
    """A piece that failed is doubt about the whole, whatever its verifier says."""
    if whole and not failed:
        lead = f"All {plural(total, 'piece')} passed" + (
            "." if whole.succeeded else " alone, but not together."
        )
        return Ending(status=whole.status, reason=f"{lead} {whole.reason}")
    named = "; ".join(
        f"{name} ({each.status}: {one_line(each.reason, 200)})" for name, each in list(failed.items())[:5]
    )
    rest = f" The others are merged, and as a whole ended {whole.status}." if whole else ""
    reason = f"{len(failed)} of {plural(total, 'piece')} failed: {named}.{rest}"
    return Ending(status=next(iter(failed.values())).status, reason=reason)
