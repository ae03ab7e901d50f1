"""Base classes and small types that the other models share."""

import re
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

Ref = str
"""The hash under which the store keeps a text or a document. Histories hold these, not content."""


class Model(BaseModel):
    """Data that only loopwright writes."""


class Strict(BaseModel):
    """Data that people write: a misspelt field is an error, not a silent default."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_PART = r"(\d+(?:\.\d+)?)\s*([dhms])\s*"
_TEN_YEARS = 3650 * 86400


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
        raise ValueError(f"{value!r} is not a duration; write it like 90s, 15m, 8h or 2d") from None


def format_duration(seconds: float) -> str:
    """The two largest units, such as "1h 30m"."""
    rest, parts = round(seconds), []
    for unit, size in _UNITS.items():
        amount, rest = divmod(rest, size)
        if amount or parts:
            parts.append(f"{amount}{unit}" if amount else "")
    return " ".join(parts[:2]).strip() or f"{seconds:.1g}s"


Duration = Annotated[float, BeforeValidator(parse_duration), Field(gt=0, le=_TEN_YEARS)]
"""Seconds."""
