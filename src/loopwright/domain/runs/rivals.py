"""The makers and models that a run compares, and how a request names them."""

from typing import Annotated, Any

from pydantic import WithJsonSchema

from loopwright.domain.agent.makers import MakerName
from loopwright.domain.common.base import NonBlank, UserInput

_ONE_OR_MORE = WithJsonSchema(
    {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}, {"type": "null"}]},
    "validation",
)
# `read_rivals` turns a list into `rivals` before these are validated, so only their schema shows one.
MakerOrSeveral = Annotated[MakerName | None, _ONE_OR_MORE]
ModelOrSeveral = Annotated[str | None, _ONE_OR_MORE]


class Rival(UserInput):
    """A maker, a model, or a maker on a model. What it leaves out comes from the run's settings."""

    maker: MakerName | None = None
    model: NonBlank | None = None

    @property
    def name(self) -> str:
        return ":".join(filter(None, (self.maker, self.model))) or "default"

    @property
    def fields(self) -> dict[str, Any]:
        """Return the fields of a request that choose it."""
        return self.model_dump(exclude_none=True)


def read_rivals(given: dict[str, Any]) -> dict[str, Any]:
    """Return a request's fields, with several makers or models moved into `rivals`.

    Each is a list, or names joined by commas. A maker may bring its own model, as in `codex:gpt-5`.
    """
    makers, models = _names(given, "maker"), _names(given, "model")
    if makers is None or models is None:
        return given
    rivals = _paired(makers, models)
    if len(rivals) < 2:
        empty = {field: None for field in ("maker", "model") if field in given}
        return given | empty | (rivals[0] if rivals else {})
    if given.get("rivals"):
        raise ValueError("Give `rivals`, or several makers or models, and not both")
    return given | {"maker": None, "model": None, "rivals": rivals}


def _names(given: dict[str, Any], field: str) -> list[str] | None:
    """Return None for a value that is not text, whose fault the field itself will name."""
    value = given.get(field) or []
    texts = [value] if isinstance(value, str) else value
    if not (isinstance(texts, list | tuple) and all(isinstance(text, str) for text in texts)):
        return None
    names = [name.strip() for text in texts for name in text.split(",")]
    if not all(names):
        raise ValueError(f"`{field}` has an empty name. Write one name, or several joined by commas")
    return names


def _paired(makers: list[str], models: list[str]) -> list[dict[str, str]]:
    """Give the models to the makers that bring none: one to all, all to one, or one to each in order."""
    if not makers:
        return [{"model": model} for model in models]
    written = [[part.strip() for part in maker.split(":", 1)] for maker in makers]
    bare = sum(len(parts) == 1 for parts in written)
    if models and (not bare or (bare > 1 and len(models) not in (1, bare))):
        raise ValueError(
            "It is unclear which maker is to use which model. Give one model for all, or one for each, "
            "or pair them, as in --maker NAME:MODEL"
        )
    in_order, rivals = iter(models), []
    for maker, *own in written:
        if own and not own[0]:
            raise ValueError(f"There is no model after `{maker}:`. Name one, or leave the colon out")
        chosen = own or ([next(in_order)] if len(models) == bare else models)
        rivals += [{"maker": maker, "model": model} for model in chosen] or [{"maker": maker}]
    return rivals
