"""What a result must meet."""

import re

from pydantic import ValidationError

from loopwright.domain.common.base import Record, UserInput
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import one_line
from loopwright.domain.verify.scenes import VISION, Scene

FEEDBACK = "feedback-"
REVIEW_COMMENT = re.compile(r"\[\d+\] ")
"""The ids of the criteria that a person added, when sending a result back, begin with this."""


class Criterion(Record):
    id: str
    text: str
    command: str | None = None
    measured: bool = False
    """The verifier judges the command's output; otherwise its exit status decides."""
    group: str = ""
    verifier: str = ""
    """If set, the verifier of this name judges the criterion apart from the rest."""
    stage: int = 0
    """In a staged rubric, the criterion must hold from this stage on. Stages count from 1."""
    scene: Scene | None = None
    """The verifier of a visual criterion is shown this."""


def default_visual_text(scene: Scene) -> str:
    standard = "like the reference" if scene.reference else "as the goal asks"
    return f"{scene.title} looks {standard}, with no visible fault"


def with_verifiers(written: list[Criterion]) -> list[Criterion]:
    return [c.model_copy(update={"verifier": c.verifier or VISION}) if c.scene else c for c in written]


def criteria_for(
    checks: list[str], written: list[Criterion], stages: int, has_goal: bool = True
) -> list[Criterion]:
    """The goal is always a criterion of its own: all the others can hold without it being met."""
    commands = [
        Criterion(id=f"check-{number}", text=f"`{command}` passes", command=command, stage=stages)
        for number, command in enumerate(checks, 1)
    ]
    whole = Criterion(id="goal", text="The goal is met in full, as its author meant it", stage=stages)
    staged = [each.model_copy(update={"stage": each.stage or stages}) for each in with_verifiers(written)]
    # A goal about appearance needs a verifier that sees the screenshots.
    whole.verifier = next((each.verifier for each in staged if each.scene), "")
    return [*commands, *staged, *([whole] if has_goal else [])]


def up_to(stage: int, criteria: list[Criterion]) -> list[Criterion]:
    return [criterion for criterion in criteria if criterion.stage <= stage]


class DraftCriterion(UserInput):
    group: str
    text: str
    command: str | None


class RubricDraft(UserInput):
    criteria: list[DraftCriterion]


def as_rubric(answer: str) -> str:
    try:
        criteria = RubricDraft.model_validate_json(answer).criteria
    except ValidationError:
        raise LoopwrightError("The model gave no usable rubric. Try again, or write one by hand.") from None
    lines = []
    for group in dict.fromkeys(criterion.group for criterion in criteria):
        lines += ["", f"## {one_line(group) or 'Criteria'}"]
        for criterion in (each for each in criteria if each.group == group):
            run = f" (run: {one_line(criterion.command, 2000)})" if criterion.command else ""
            lines.append(f"- {one_line(criterion.text, 2000)}{run}")
    return "\n".join(lines).strip() + "\n"
