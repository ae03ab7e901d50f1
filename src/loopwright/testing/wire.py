"""Wire-format helpers that the stand-in's parts share."""

from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]


class Rejected(Exception):
    """A request that the real API would answer with a 400."""

    def __init__(self, path: str, reason: str, error_code: str | None = None) -> None:
        super().__init__(f"{path}: {reason}" if path else reason)
        self.error_code = error_code


def blocks(content: str | list[Json] | None) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return content or []


def leaves(path: str, block: Json) -> Iterator[tuple[str, Json]]:
    if block.get("type") == "tool_result":
        for index, inner in enumerate(blocks(block.get("content"))):
            yield f"{path}.content.{index}", inner
    else:
        yield path, block


def utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def pieces(text: str) -> list[str]:
    """Split the text in two, so that a client has to join it."""
    middle = len(text) // 2
    return [piece for piece in (text[:middle], text[middle:]) if piece]


def without(fields: Json, *names: str) -> Json:
    return {name: value for name, value in fields.items() if name not in names}
