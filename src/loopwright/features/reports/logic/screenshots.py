"""Sets each scene's newest screenshot beside the base's, and the reference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pydantic import Field

from loopwright.domain.common.base import Record, Ref
from loopwright.domain.runs.receipts import Round
from loopwright.domain.verify.verdicts import NOT_TAKEN

Role = Literal["before", "after", "reference", "earlier"]


class Screenshot(Record):
    name: str
    """This is the same for all pictures of one scene at one viewport."""
    label: str
    round: str
    role: Role
    problem: str = ""
    """Why the round has no picture."""
    media_type: str = ""
    width: int = 0
    height: int = 0
    unchanged: bool = False
    """It is the base's picture, pixel for pixel."""
    picture: Ref | None = Field(None, exclude=True)
    data: bytes = Field(b"", exclude=True)


@dataclass
class Pair:
    name: str
    label: str
    shown: list[Screenshot] = field(default_factory=list)
    """These are the base's picture, the newest and the references, in that order."""
    earlier: list[Screenshot] = field(default_factory=list)


def screenshots_of(rounds: Sequence[Round], references: Mapping[str, Ref]) -> list[Screenshot]:
    """List the pictures by how much they matter: every pair first, and then the earlier rounds."""
    taken: dict[str, dict[str, Screenshot]] = {}
    wanted: dict[str, dict[str, Screenshot]] = {}
    for each in rounds:
        role: Role = "before" if each.label == "base" else "after"
        for found in each.criteria:
            if not (found.scene and found.sight) or found.sight.fault == NOT_TAKEN:
                continue
            pictures = {shot.name: shot.picture for shot in found.sight.shots}
            for name, label in found.scene.shots.items():
                shot = Screenshot(name=name, label=label, round=each.title, role=role)
                shot.picture, shot.problem = pictures.get(name), "" if name in pictures else found.sight.fault
                taken.setdefault(name, {})[each.label] = shot
                if picture := references.get(path := found.scene.reference or ""):
                    fields = {"round": path.rpartition("/")[2], "role": "reference", "picture": picture}
                    wanted.setdefault(name, {})[path] = shot.model_copy(update=fields | {"problem": ""})
    pairs, earlier = [], []
    for name, by_round in taken.items():
        if not any(shot.picture for shot in by_round.values()):
            continue  # Its criterion says why.
        base, later = by_round.pop("base", None), list(by_round.values())
        pairs += [*filter(None, [base]), *later[-1:], *wanted.get(name, {}).values()]
        if base and later:
            later[-1].unchanged = bool(base.picture) and base.picture == later[-1].picture
        seen = {None, base and base.picture, *(shot.picture for shot in later[-1:])}
        for shot in reversed(later):
            if shot.picture not in seen:
                seen.add(shot.picture)
                earlier.append(shot.model_copy(update={"role": "earlier"}))
    return pairs + earlier


def in_pairs(shots: Sequence[Screenshot]) -> list[Pair]:
    found: dict[str, Pair] = {}
    for shot in shots:
        pair = found.setdefault(shot.name, Pair(shot.name, shot.label))
        (pair.earlier if shot.role == "earlier" else pair.shown).append(shot)
    return list(found.values())


def newest_first(shots: Sequence[Screenshot]) -> list[Screenshot]:
    """List each distinct picture that the run took once, as a report's JSON promises."""
    found: dict[tuple[str, Ref], Screenshot] = {}
    for role in ("after", "earlier", "before"):
        for shot in shots:
            if shot.role == role and shot.picture:
                found.setdefault((shot.name, shot.picture), shot)
    return list(found.values())
