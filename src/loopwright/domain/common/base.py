"""Base classes and small types that the other models share."""

import re
from difflib import get_close_matches
from typing import Annotated, Any, TypeVar, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
    model_serializer,
)

from loopwright.domain.common.errors import LoopwrightError

M = TypeVar("M", bound=BaseModel)

Ref = str
"""The store keeps a text or a document under this hash. Histories hold these, not content."""

NonBlank = Annotated[str, Field(pattern=r"\S")]

_NOT_UTF8 = re.compile("[\ud800-\udfff]")
"""Python holds each byte of an argument that it could not decode as one of these characters."""


class Record(BaseModel):
    """Data that only loopwright writes."""

    # A command uses few of the models that it imports, so each builds its validator at first use.
    model_config = ConfigDict(defer_build=True)


class CompactRecord(Record):
    """Data that enters a history at every turn, so defaults are left out. They must never change."""

    @model_serializer(mode="wrap")
    def _without_defaults(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        fields = type(self).model_fields
        return {name: value for name, value in dump(self).items() if value != fields[name].default}


class UserInput(BaseModel):
    """Data that people write: a misspelt field is an error, not a silent default."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)


def build_models(base: type[BaseModel]) -> None:
    """Build the validators of all its subclasses now, for a process that must import nothing later."""
    for model in base.__subclasses__():
        model.model_rebuild()
        build_models(model)


def parse(model: type[M], /, **fields: Any) -> M:
    """Validate a person's input, and raise `LoopwrightError` for a fault."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise LoopwrightError(explain(error, model)) from None


def explain(error: ValidationError, model: type[BaseModel]) -> str:
    """Describe the first fault in one sentence, with the nearest known name for an unknown one."""
    fault = error.errors()[0]
    name = ".".join(str(part) for part in fault["loc"] if part != "[key]")
    if fault["type"] == "extra_forbidden":
        *tables, field = map(str, fault["loc"])
        if tables and field in model.model_fields:
            return f"`{name}` has no place in that table. Move it to the top of the file."
        for table in tables:
            known = model.model_fields.get(table)
            model = (known and _model_in(known.annotation)) or model
        near = get_close_matches(field, model.model_fields, 1, cutoff=0.4)
        return f"`{name}` is not known." + "".join(f" Did you mean `{match}`?" for match in near)
    if isinstance(text := fault["input"], str) and (stray := _NOT_UTF8.search(text)):
        around = _NOT_UTF8.sub("\ufffd", text[max(stray.start() - 20, 0) : stray.end() + 20])
        return (
            f"`{name or 'it'}` is not valid UTF-8, at {around!r}. "
            "Type it again without that character, or set your terminal's encoding to UTF-8."
        )
    if fault["type"] == "value_error":
        message = fault["msg"].removeprefix("Value error, ")
        return f"`{name}`: {message}." if name else f"{message}."
    if fault["type"] == "model_type":
        return f"`{name or 'it'}` should be a table or JSON object, not {fault['input']!r:.80}."
    if fault["type"] == "missing":
        return f"`{name}` is missing."
    return f"`{name or 'it'}` {fault['msg'].removeprefix('Input ')}, not {fault['input']!r:.80}."


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if arguments := get_args(annotation):
        return next(filter(None, map(_model_in, arguments)), None)
    return annotation if isinstance(annotation, type) and issubclass(annotation, BaseModel) else None


_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_PART = r"(\d+(?:\.\d+)?)\s*([dhms])\s*"
_NO_DURATION = "{!r} is not a duration. Write it like 90s, 15m, 8h or 2d"
LONGEST = 3650 * 86400


def parse_duration(value: object) -> object:
    """Read "8h" or "1h30m" as seconds. A bare number is seconds already."""
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if re.fullmatch(f"(?:{_PART})+", text):
        return sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_PART, text))
    try:
        return float(text)
    except ValueError:
        raise ValueError(_NO_DURATION.format(value)) from None


def format_duration(seconds: float) -> str:
    """Write the two largest units, such as "1h 30m"."""
    rest = round(seconds)
    parts: list[str] = []
    for unit, size in _UNITS.items():
        amount, rest = divmod(rest, size)
        if amount or parts:
            parts.append(f"{amount}{unit}" if amount else "")
    return " ".join(parts[:2]).strip() or f"{seconds:.1g}s"


_AS_WRITTEN = {"anyOf": [{"type": "number"}, {"type": "string"}], "description": "Seconds, or 90s, 8h or 2d."}
Duration = Annotated[
    float, BeforeValidator(parse_duration), Field(gt=0, le=LONGEST), WithJsonSchema(_AS_WRITTEN, "validation")
]
"""A duration is held in seconds."""


def as_seconds(duration: float | str) -> float:
    try:
        return TypeAdapter(Duration).validate_python(duration)
    except ValidationError:
        raise LoopwrightError(f"{_NO_DURATION.format(duration)}.") from None
