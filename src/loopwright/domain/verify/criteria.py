"""What a result must meet."""

from pydantic import ValidationError

from loopwright.domain.common.base import Record, UserInput
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import one_line
from loopwright.domain.verify.scenes import VISION, Scene


class Criterion(Record):
    id: str
    text: str
    command: str | None = None
    measured: bool = False
    """The verifier judges the command's output; otherwise its exit status decides."""
    group: str = ""
    verifier: str = ""
    """The name of the verifier that judges it apart from the rest, if it has one."""
    stage: int = 0
    """In a staged rubric, the stage from which it must hold, from 1."""
    scene: Scene | None = None
    """What its verifier is shown, if it is judged by eye."""


def as_asked(scene: Scene) -> str:
    """The words of a visual criterion that has none of its own."""
    standard = "like the reference" if scene.reference else "as the goal asks"
    return f"{scene.title} looks {standard}, with no visible fault"


def by_flags(scene: Scene | None) -> list[Criterion]:
    return [Criterion(id="looks", text=as_asked(scene), scene=scene)] if scene else []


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
    # A goal about looks cannot be confirmed without seeing.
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
