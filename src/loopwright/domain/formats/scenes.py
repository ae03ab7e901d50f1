"""The brackets that make a criterion visual: `(serve: …)` or `(draw: …)`, and those that go with them."""

import re
from typing import Any

from loopwright.domain.base import parse
from loopwright.domain.errors import LoopwrightError
from loopwright.domain.formats.commands import take_brackets
from loopwright.domain.visual.scenes import Scene, stays_inside

SCENE = re.compile(r"\(\s*[*_]{0,2}(serve|draw)[*_]{0,2}\s*:(?:\*\*)?", re.I)
_PART = re.compile(
    r"\(\s*[*_]{0,2}(serve|draw|path|viewports?|ready|port|image|reference)[*_]{0,2}\s*:(?:\*\*)?", re.I
)


def sets_a_scene(text: str, line: int) -> bool:
    return bool(take_brackets(SCENE, text, line)[1])


def take_scene(text: str, line: int, above: list[tuple[str, int]]) -> tuple[str, Scene | None]:
    """`above` are the headings that it inherits from. With no command, `(path: …)` and the like are words."""
    sources = [*above, (text, line)]
    if not any(sets_a_scene(*source) for source in sources):
        return text, None
    fields: dict[str, Any] = {}
    for source in sources:
        words, brackets = take_brackets(_PART, *source)
        own = {name.replace("viewports", "viewport"): value for name, value in brackets}
        if len(own) < len(brackets):
            raise LoopwrightError(f"Line {source[1]}: a bracket is given twice. Write a criterion for each.")
        fields = own if "draw" in own or ("serve" in own and "draw" in fields) else fields | own
    if sizes := fields.pop("viewport", None):
        fields["viewports"] = re.split(r"[\s,]+", re.sub(r"\s*([xX×])\s*", r"\1", sizes).strip(" ,"))
    if not stays_inside(fields.get("reference", "")):
        raise LoopwrightError(f"Line {line}: give `reference` from the repository's root, and inside it.")
    try:
        return words, parse(Scene, **fields)
    except LoopwrightError as error:
        raise LoopwrightError(f"Line {line}: {error}") from None


def without_scene(heading: str) -> str:
    return _PART.split(heading)[0] if SCENE.search(heading) else heading
