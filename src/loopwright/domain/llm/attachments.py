"""The images in a conversation: which of them a request can carry, and when there are too many."""

from collections.abc import Callable, Iterable, Mapping
from itertools import accumulate
from typing import Any

from loopwright.domain.common.base import Ref
from loopwright.domain.llm.transcripts import Block, leaves, text_block

Messages = list[dict[str, Any]]

# The tightest of any model or provider, since a conversation may change its model: 100 images, and
# Bedrock's 20 MB a request, of which these bytes take 16 MB as base64.
MOST_IMAGES, MOST_BYTES = 100, 12_000_000
_CROWDED = 0.6
LEFT_OUT = "[An image is left out: this conversation holds too many. Look at it again later.]"


def images_in(messages: Messages) -> list[Block]:
    return _images(block for message in messages for block in message["content"])


def image_tokens(content: list[Block]) -> int:
    return sum(image["tokens"] for image in _images(content))


def carried(messages: Messages) -> list[Block]:
    """The earliest images that fit. No later message changes the choice, so caches and signatures hold."""
    images = images_in(messages)[:MOST_IMAGES]
    totals = accumulate(image["bytes"] for image in images)
    return [image for image, total in zip(images, totals, strict=True) if total <= MOST_BYTES]


def opening_fits(messages: Messages) -> bool:
    return carried(messages[:1]) == images_in(messages[:1])


def crowded(messages: Messages) -> bool:
    """Whether to compact. That cannot shed the opening's images, which the next conversation gets too."""
    images = images_in(messages)
    share = max(len(images) / MOST_IMAGES, sum(image["bytes"] for image in images) / MOST_BYTES)
    return share >= _CROWDED and bool(images_in(messages[1:]))


def attached(messages: Messages, base64: Mapping[Ref, str]) -> Messages:
    """As the API takes them. `base64` holds the files of the images that are `carried`."""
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
    """A copy of a message or a block, with each image in it changed."""
    if holder.get("type") == "image":
        return change(holder)
    if holder.get("type") in (None, "tool_result") and isinstance(holder["content"], list):
        return holder | {"content": [_with_images(block, change) for block in holder["content"]]}
    return holder
