"""A rubric as a model proposes it."""

from pydantic import ValidationError

from loopwright.domain.base import Strict
from loopwright.domain.errors import LoopwrightError
from loopwright.domain.text import one_line


class DraftCriterion(Strict):
    group: str
    text: str
    command: str | None


class Draft(Strict):
    criteria: list[DraftCriterion]


def as_rubric(answer: str) -> str:
    try:
        criteria = Draft.model_validate_json(answer).criteria
    except ValidationError:
        raise LoopwrightError("The model gave no usable rubric. Try again, or write one by hand.") from None
    lines = []
    for group in dict.fromkeys(criterion.group for criterion in criteria):
        lines += ["", f"## {one_line(group) or 'Criteria'}"]
        for criterion in (each for each in criteria if each.group == group):
            run = f" (run: {one_line(criterion.command, 2000)})" if criterion.command else ""
            lines.append(f"- {one_line(criterion.text, 2000)}{run}")
    return "\n".join(lines).strip() + "\n"
