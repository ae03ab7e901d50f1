"""Builds the plan for `--each`, and decides how a fan-out ends."""

import posixpath
import re
import shlex

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import one_line, plural, slug
from loopwright.domain.runs.requests import within_limit
from loopwright.domain.runs.schema import ChildResult
from loopwright.domain.runs.status import Ending
from loopwright.domain.verify.criteria import Criterion
from loopwright.domain.workspace.check_folders import split_folder
from loopwright.features.fanout.schema import MOST_PIECES, Piece, Plan

PLANNER = "plan"
_FILE = re.compile(r"\{(?:file)?\}")


def plan_for_files(checks: list[str], files: list[str], folder: str = "") -> Plan:
    """Plan one piece for each file. It gets the checks that hold `{}`, with the file's path filled in."""
    if not 0 < len(files) <= MOST_PIECES:
        raise LoopwrightError(
            f"--each matches {len(files)} committed files, and must match 1 to {MOST_PIECES}."
        )
    pieces = []
    for number, path in enumerate(files, 1):
        goal = f"Meet the wider goal for the file `{one_line(path, 500)}`, and for no other."
        own_checks = [_for_file(check, path, folder) for check in checks if is_for_each(check)]
        pieces.append(Piece(id=f"{number}-{slug(path[-50:])}", goal=goal, checks=own_checks))
    return Plan(pieces=pieces)


def is_for_each(check: str) -> bool:
    return _FILE.search(check) is not None


def _for_file(check: str, path: str, folder: str) -> str:
    if folder and split_folder(check)[0] == folder:
        path = posixpath.relpath(f"/{path}", f"/{folder}")
    return _FILE.sub(lambda _: shlex.quote(f"./{path}" if path.startswith("-") else path), check)


def piece_name(piece: str) -> str:
    return f"piece-{piece}"


def with_pieces(criteria: list[Criterion], plan: Plan, unmet: list[Piece], stage: int) -> list[Criterion]:
    """Add every piece's checks, and the goals and criteria of those that are yet to be met."""
    own = {each.command for each in criteria}
    checks = within_limit([check for piece in plan.pieces for check in piece.checks if check not in own])
    added = [(f"`{check}` passes", check) for check in checks] + [
        (f"Piece {piece.id}: {text}", "") for piece in unmet for text in (piece.goal, *piece.criteria)
    ]
    return criteria + [
        Criterion(id=f"piece-{number}", text=text, command=command or None, stage=stage)
        for number, (text, command) in enumerate(added, 1)
    ]


def fanout_ending(failed: dict[str, Ending], whole: ChildResult | None, total: int) -> Ending:
    """Fail the fan-out if any piece failed, whatever the verifier says of the merged result."""
    if whole and not failed:
        caveat = "" if whole.succeeded else " alone, but not together"
        reason = f"All {plural(total, 'piece')} passed{caveat}. {whole.reason}"
        return Ending(status=whole.status, reason=reason)
    named = "; ".join(
        f"{name} ({each.status}: {one_line(each.reason, 200)})" for name, each in list(failed.items())[:5]
    )
    rest = f" The others are merged, and as a whole ended {whole.status}." if whole else ""
    reason = f"{len(failed)} of {plural(total, 'piece')} failed: {named}.{rest}"
    return Ending(status=next(iter(failed.values())).status, reason=reason)
