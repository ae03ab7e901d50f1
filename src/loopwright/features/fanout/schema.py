"""A fan-out's request, its plan and its activities."""

import graphlib
from typing import Annotated, Literal

from pydantic import Field

from loopwright.domain.agent.makers import MakerName
from loopwright.domain.common.base import NonBlank, Record, Ref, UserInput
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.names import Activity
from loopwright.domain.common.text import one_line
from loopwright.domain.runs.options import Tier
from loopwright.domain.runs.requests import MAX_TEXT, RunInput
from loopwright.domain.runs.schema import VerificationRefs

MOST_PIECES = 200
_MOST_LINKS = 2000  # Each link is a merge, which adds six events to the fan-out's history.


class FanOutRequest(RunInput):
    workflow = "FanOut"
    path_fields = {"rubric", "plan"}

    kind: Literal["fanout"] = "fanout"
    plan: str | None = None
    """A file's path, like `rubric`."""
    plan_text: Annotated[str, Field(max_length=MAX_TEXT)] | None = None
    each: str | None = None
    plan_only: bool = False


class Piece(UserInput):
    id: Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w-]*$", max_length=60)]
    goal: NonBlank
    checks: list[NonBlank] = []
    criteria: list[NonBlank] = []
    tier: Tier = "worker"
    maker: MakerName | None = Field(default=None, exclude_if=lambda maker: maker is None)
    after: list[str] = []

    @property
    def rubric(self) -> str | None:
        return "".join(f"- {one_line(text, 2000)}\n" for text in self.criteria) or None


class Plan(UserInput):
    pieces: Annotated[list[Piece], Field(min_length=1, max_length=MOST_PIECES)]

    def ordered(self) -> list[Piece]:
        """Return the pieces in merge order: as written, but each after those that it needs."""
        by_id = {piece.id: piece for piece in self.pieces}
        if len(by_id) < len(self.pieces):
            raise LoopwrightError("Two pieces have the same id. Give each its own.")
        if unknown := [name for piece in self.pieces for name in piece.after if name not in by_id]:
            raise LoopwrightError(f"`after` names {unknown[0]!r}, which is not a piece.")
        if (links := sum(len(piece.after) for piece in self.pieces)) > _MOST_LINKS:
            raise LoopwrightError(
                f"The plan's `after` lists hold {links:,} names, and may hold {_MOST_LINKS:,}. "
                "Leave out those that follow from the others."
            )
        try:
            graphlib.TopologicalSorter({piece.id: piece.after for piece in self.pieces}).prepare()
        except graphlib.CycleError as error:
            raise LoopwrightError(f"These pieces wait for each other: {' → '.join(error.args[1])}.") from None
        done: dict[str, Piece] = {}
        while len(done) < len(by_id):
            piece = next(p for p in self.pieces if p.id not in done and done.keys() >= set(p.after))
            done[piece.id] = piece
        return list(done.values())


class PieceTask(Record):
    id: str
    request: str
    after: list[str]


class ReadPlanInput(Record):
    run: str
    planner: str | None = None
    """The key of the run that wrote the plan, unless the user did."""


class PlanTasks(Record):
    plan: Ref
    steps: list[PieceTask]


class MergedPieces(Record):
    run: str
    plan: Ref
    pieces: dict[str, str]
    """The key of each merged piece's run."""


ASK_FOR_A_PLAN = Activity[str, Ref]("ask_for_a_plan")
READ_PLAN = Activity[ReadPlanInput, PlanTasks]("read_plan")
ASK_TO_VERIFY = Activity[MergedPieces, VerificationRefs]("ask_to_verify")
