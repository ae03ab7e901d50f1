"""Which pictures go with what the harness says."""

from collections.abc import Iterator

from loopwright.domain.common.base import Ref
from loopwright.domain.verify.scenes import VisualBaselines
from loopwright.domain.verify.verdicts import CriterionResult, Verification


def pictures_for(
    template: str, evidence: Verification, standards: VisualBaselines, verifier: str
) -> list[tuple[str, Ref]]:
    """With captions. What several criteria share is shown once."""
    visual = [criterion for criterion in evidence.criteria if criterion.scene]
    if template == "judge":
        own = [criterion for criterion in visual if criterion.verifier == verifier]
        found = [*_shots(own, "Screenshot"), *_references(own, standards), *_accepted(own, standards)]
    elif template == "goal":
        found = [*_shots(visual, "Before any change"), *_references(visual, standards)]
    else:
        # A verifier that sees may also fail a criterion that has no picture of its own, such as the goal.
        unmet = [criterion for criterion in evidence.criteria if criterion.met is False]
        judges = {criterion.verifier for criterion in unmet if not criterion.scene}
        found = [*_shots([c for c in visual if c.met is False or c.verifier in judges], "Screenshot")]
    criteria: dict[tuple[str, Ref], list[str]] = {}
    for criterion, caption, picture in found:
        criteria.setdefault((caption, picture), []).append(criterion)
    return [(f"{caption}, for {', '.join(ids)}", picture) for (caption, picture), ids in criteria.items()]


def _shots(criteria: list[CriterionResult], title: str) -> Iterator[tuple[str, str, Ref]]:
    for criterion in criteria:
        for shot in criterion.sight.shots if criterion.sight else ():
            yield criterion.id, f"{title}: {shot.label}", shot.picture


def _references(
    criteria: list[CriterionResult], standards: VisualBaselines
) -> Iterator[tuple[str, str, Ref]]:
    for criterion in criteria:
        if criterion.scene and (path := criterion.scene.reference):
            yield criterion.id, f"Reference: {path.rpartition('/')[2]}", standards.references[path]


def _accepted(criteria: list[CriterionResult], standards: VisualBaselines) -> Iterator[tuple[str, str, Ref]]:
    for criterion in criteria:
        for name, label in criterion.scene.shots.items() if criterion.scene else ():
            if name in standards.accepted:
                yield criterion.id, f"Last accepted: {label}", standards.accepted[name]
