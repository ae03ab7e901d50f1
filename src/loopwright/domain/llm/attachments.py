"""The images in a conversation: which of them a request can carry, and when there are too many."""

from collections.abc import Callable, Iterable, Mapping
from itertools import accumulate
from typing import Any

from loopwright.domain.common.base import Ref
from loopwright.domain.llm.transcripts import Block, leaves, text_block

Messages = list[dict[str, Any]]

# A conversation may change its model, so these are the tightest limits of any provider.
# The bytes take 16 MB as base64, and Bedrock allows 20 MB a request.
MOST_IMAGES, MOST_BYTES = 100, 12_000_000
_CROWDED = 0.6
LEFT_OUT = "[An image is left out: this conversation holds too many. Look at it again later.]"


def images_in(messages: Messages) -> list[Block]:
    return _images(block for message in messages for block in message["content"])


def image_tokens(content: list[Block]) -> int:
    return sum(image["tokens"] for image in _images(content))


def carried(messages: Messages) -> list[Block]:
    """Return the earliest images that fit. Later messages keep that choice, so caches and signatures hold."""
    images = images_in(messages)[:MOST_IMAGES]
    totals = accumulate(image["bytes"] for image in images)
    return [image for image, total in zip(images, totals, strict=True) if total <= MOST_BYTES]


def opening_fits(messages: Messages) -> bool:
    return carried(messages[:1]) == images_in(messages[:1])


def crowded(messages: Messages) -> bool:
    """Return whether compacting is due. It cannot drop the opening's images, which are sent again."""
    images = images_in(messages)
    share = max(len(images) / MOST_IMAGES, sum(image["bytes"] for image in images) / MOST_BYTES)
    return share >= _CROWDED and bool(images_in(messages[1:]))


def attached(messages: Messages, base64: Mapping[Ref, str]) -> Messages:
    """Put the images' data into the messages. `base64` holds the files of those that are `carried`."""
    remaining = iter(carried(messages))

    def attach(_stored: Block) -> Block:
        if not (image := next(remaining, None)):
            return text_block(LEFT_OUT)
        source = {"type": "base64", "media_type": image["media_type"], "data": base64[image["ref"]]}
        return {"type": "image", "source": source}

    return [_with_images(message, attach) for message in messages]


def _images(content: Iterable[Block]) -> list[Block]:
    return [leaf for block in content for leaf in leaves(block) if leaf["type"] == "image"]


def _with_images(holder: dict[str, Any], change: Callable[[Block], Block]) -> dict[str, Any]:
    """Copy a message or a block, and apply `change` to each image in it."""
    if holder.get("type") == "image":
        return change(holder)
    if holder.get("type") in (None, "tool_result") and isinstance(holder["content"], list):
        return holder | {"content": [_with_images(block, change) for block in holder["content"]]}
    return holder
