"""What a result must meet."""

from loopwright.domain.base import Model
from loopwright.domain.visual.scenes import VISION, Scene


class Criterion(Model):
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


def _with_verifiers(written: list[Criterion]) -> list[Criterion]:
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
    staged = [each.model_copy(update={"stage": each.stage or stages}) for each in _with_verifiers(written)]
    # A goal about looks cannot be confirmed without seeing.
    whole.verifier = next((each.verifier for each in staged if each.scene), "")
    return [*commands, *staged, *([whole] if has_goal else [])]


def up_to(stage: int, criteria: list[Criterion]) -> list[Criterion]:
    return [criterion for criterion in criteria if criterion.stage <= stage]


def for_experiments(checks: list[str], written: list[Criterion]) -> list[Criterion]:
    """The metric says whether the goal is met. What is written down is judged only at the end."""
    honest = Criterion(
        id="honest",
        text="Whatever the change gains on the metric is a real improvement of the kind that the goal means. "
        "It does not alter, detect or special-case the metric or its data, print a result of its own, "
        "or drop work that the program is there to do",
    )
    at_the_end = [each.model_copy(update={"stage": 1}) for each in _with_verifiers(written)]
    return [*criteria_for(checks, [], 0, has_goal=False), honest, *at_the_end]
