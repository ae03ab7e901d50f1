"""Chooses the pictures that go with a prompt."""

from collections.abc import Iterator

from loopwright.domain.common.base import Ref
from loopwright.domain.verify.scenes import VisualBaselines
from loopwright.domain.verify.verdicts import CriterionResult, Verification

_Pictures = Iterator[tuple[str, str, Ref]]


def pictures_for(
    template: str, evidence: Verification, baselines: VisualBaselines, verifier: str
) -> list[tuple[str, Ref]]:
    """Return each picture with its caption. One that several criteria share is shown once."""
    visual = [criterion for criterion in evidence.criteria if criterion.scene]
    if template == "judge":
        own = [criterion for criterion in visual if criterion.verifier == verifier]
        found = [*_shots(own, "Screenshot"), *_references(own, baselines), *_accepted(own, baselines)]
    elif template == "goal":
        found = [*_shots(visual, "Before any change"), *_references(visual, baselines)]
    else:
        # A visual verifier may also fail a criterion that has no picture, such as the goal.
        unmet = [criterion for criterion in evidence.criteria if criterion.met is False]
        judges = {criterion.verifier for criterion in unmet if not criterion.scene}
        found = [*_shots([c for c in visual if c.met is False or c.verifier in judges], "Screenshot")]
    criteria: dict[tuple[str, Ref], list[str]] = {}
    for criterion, caption, picture in found:
        criteria.setdefault((caption, picture), []).append(criterion)
    return [(f"{caption}, for {', '.join(ids)}", picture) for (caption, picture), ids in criteria.items()]


def _shots(criteria: list[CriterionResult], title: str) -> _Pictures:
    for criterion in criteria:
        for shot in criterion.sight.shots if criterion.sight else ():
            yield criterion.id, f"{title}: {shot.label}", shot.picture


def _references(criteria: list[CriterionResult], baselines: VisualBaselines) -> _Pictures:
    for criterion in criteria:
        if criterion.scene and (path := criterion.scene.reference):
            yield criterion.id, f"Reference: {path.rpartition('/')[2]}", baselines.references[path]


def _accepted(criteria: list[CriterionResult], baselines: VisualBaselines) -> _Pictures:
    for criterion in criteria:
        for name, label in criterion.scene.shots.items() if criterion.scene else ():
            if name in baselines.accepted:
                yield criterion.id, f"Last accepted: {label}", baselines.accepted[name]
