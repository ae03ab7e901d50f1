"""A goal in pieces."""

import graphlib
import re
import shlex
from typing import Annotated

from pydantic import Field

from loopwright.domain.base import Model, Strict, Words
from loopwright.domain.errors import LoopwrightError
from loopwright.domain.options import Tier
from loopwright.domain.text import one_line, slug

MOST_PIECES = 200
_MOST_LINKS = 2000  # each is a merge, which takes six events of the fan-out's history
_FILE = re.compile(r"\{(?:file)?\}")


class Piece(Strict):
    id: Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w-]{0,59}$")]
    goal: Words
    checks: list[Words] = []
    criteria: list[Words] = []
    tier: Tier = "worker"
    after: list[str] = []

    @property
    def rubric(self) -> str | None:
        return "".join(f"- {one_line(text, 2000)}\n" for text in self.criteria) or None


class Plan(Strict):
    pieces: Annotated[list[Piece], Field(min_length=1, max_length=MOST_PIECES)]

    def ordered(self) -> list[Piece]:
        """The order of merging: as written, except that a piece follows those that it needs."""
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


class Step(Model):
    """A piece, as a workflow needs to know it."""

    id: str
    request: str
    after: list[str]


def plan_for_files(checks: list[str], files: list[str]) -> Plan:
    """One piece for each file. A check that holds `{}` is that piece's, with the file in its place."""
    if not 0 < len(files) <= MOST_PIECES:
        raise LoopwrightError(
            f"--each matches {len(files)} committed files, and must match 1 to {MOST_PIECES}."
        )
    return Plan(
        pieces=[
            Piece(
                id=f"{number}-{slug(path[-50:])}",
                goal=f"Meet the wider goal for the file `{one_line(path, 500)}`, and for no other.",
                checks=[_for_file(check, path) for check in checks if is_for_each(check)],
            )
            for number, path in enumerate(files, 1)
        ]
    )


def is_for_each(check: str) -> bool:
    return _FILE.search(check) is not None


def all_checks(own: list[str], pieces: list[Piece], room: int) -> list[str]:
    """The whole must pass its pieces' checks too. Past `room`, they run as one."""
    checks = list(dict.fromkeys([*own, *(check for piece in pieces for check in piece.checks)]))
    if len(checks) <= room:
        return checks
    return [*checks[: room - 1], " && ".join(f"({check}\n)" for check in checks[room - 1 :])]


def _for_file(check: str, path: str) -> str:
    return _FILE.sub(lambda _: shlex.quote(f"./{path}" if path.startswith("-") else path), check)
