"""Converts the values that leave the interpreter."""

import math
from typing import Any

from pydantic_monty import MontyClassProxy

from loopwright.domain.common.errors import LoopwrightError

_MOST_BYTES = 500_000
_DEEPEST = 50


def plain(value: object) -> Any:
    """Convert to JSON data. Size is counted on the way, since a list can hold another many times."""
    left = _MOST_BYTES

    def convert(value: object, depth: int) -> Any:
        nonlocal left
        left -= 4
        if left < 0 or depth > _DEEPEST:
            raise LoopwrightError(f"It is over {_MOST_BYTES:,} bytes or {_DEEPEST} levels deep. Shorten it.")
        match value:
            case str() if value.startswith("<coroutine "):
                raise LoopwrightError("It holds a call that was not awaited. Put `await` before the call.")
            case str():
                left -= len(value.encode())
                return value if left >= 0 else convert(None, depth)
            case int() if value.bit_length() < 1000:
                left -= value.bit_length() // 3
                return value
            case None:
                return None
            case float() if math.isfinite(value):
                left -= 20
                return value
            case MontyClassProxy():
                return convert(value.attributes, depth + 1)
            case dict():
                return {str(convert(k, depth + 1)): convert(v, depth + 1) for k, v in value.items()}
            case list() | tuple():
                return [convert(item, depth + 1) for item in value]
            case set() | frozenset():
                return sorted((convert(item, depth + 1) for item in value), key=repr)
        raise LoopwrightError(f"This {type(value).__name__} has no JSON form. Pass it through str().")

    return convert(value, 0)


def call_of(value: object) -> int | None:
    """Return the number of the call whose result this value claims to be."""
    if isinstance(value, MontyClassProxy) and value.name == "Result":
        number = value.attributes.get("call")
        return number if isinstance(number, int) else None
    return None
