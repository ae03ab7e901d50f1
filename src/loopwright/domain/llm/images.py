"""Images as a model gets them: cut to the API's limits, and named by refs until a request is built."""

import math
from typing import NamedTuple

from loopwright.domain.common.base import Record, Ref
from loopwright.domain.llm.transcripts import Block, text_block

MAX_SIDE = 2000
"""The API's limit once a request holds over 20 images. It covers those sent earlier, so all keep to it."""
_MAX_PIXELS = 3_500_000
"""A little under the size at which the API shrinks an image itself."""
MAX_TILES = 10
OVERLAP = 100
_MOST_ASPECT_RATIO = 2
_PART_BYTES, _PICTURE_BYTES = 1_500_000, 4_000_000
_PIXELS_A_TOKEN, _PATCH = 750, 28


class Box(NamedTuple):
    """A region in pixels of the original. The right and bottom edges lie just outside it."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def size(self) -> tuple[int, int]:
        return self.right - self.left, self.bottom - self.top


class ImagePart(Record):
    """One image that is sent: the whole picture, or a tile of it."""

    ref: Ref
    media_type: str
    width: int
    height: int
    bytes: int
    box: Box


class Rendition(Record):
    """What a model is shown of an image of this size."""

    width: int
    height: int
    parts: list[ImagePart]
    blank: bool
    """Whether it is all one colour, or nearly."""


class Picture(Rendition):
    ref: Ref
    """The original file."""
    media_type: str


def tiles(width: int, height: int) -> list[tuple[Box, tuple[int, int]]]:
    """Return the regions to send, each with its scaled size. Only a long image is cut."""
    breadth, length = sorted((width, height))
    spans = [(0, length)]
    if length > _MOST_ASPECT_RATIO * breadth:
        scale = min(1, MAX_SIDE / breadth)
        longest = int(min(MAX_SIDE, _MAX_PIXELS / (breadth * scale)) / scale)
        spans = _spans(length, longest)
    boxes = [Box(0, a, width, b) if height >= width else Box(a, 0, b, height) for a, b in spans]
    return [(box, _fitted(*box.size)) for box in boxes]


def _spans(length: int, longest: int) -> list[tuple[int, int]]:
    """Split a length into equal, overlapping spans. They exceed `longest` only at `MAX_TILES`."""
    if length <= longest:
        return [(0, length)]
    count = min(MAX_TILES, math.ceil((length - OVERLAP) / (longest - OVERLAP)))
    span = math.ceil((length - OVERLAP) / count) + OVERLAP
    starts = [(length - span) * index // (count - 1) for index in range(count)]
    return [(start, start + span) for start in starts]


def _fitted(width: int, height: int) -> tuple[int, int]:
    scale = min(1, MAX_SIDE / max(width, height), math.sqrt(_MAX_PIXELS / (width * height)))
    return max(1, int(width * scale)), max(1, int(height * scale))


def bytes_for_each(parts: int) -> int:
    """Return how large a part's file may be, so that several pictures fit in one request."""
    return min(_PART_BYTES, _PICTURE_BYTES // parts)


def picture_blocks(picture: Rendition, caption: str) -> list[Block]:
    count = len(picture.parts)
    facts = [f"{picture.width}x{picture.height} px"]
    if count > 1:
        facts.append(f"in {count} overlapping tiles")
    if (scale := min(max(part.width, part.height) / max(part.box.size) for part in picture.parts)) < 1:
        facts.append(f"scaled to {min(scale, 0.99):.0%}, so fine detail may be lost")
    if picture.blank:
        facts.append("blank")
    blocks = [text_block(f"{caption} ({', '.join(facts)})")]
    for number, part in enumerate(picture.parts, 1):
        if count > 1:
            left, top, right, bottom = part.box
            blocks.append(text_block(f"Tile {number} of {count}: x {left}-{right}, y {top}-{bottom}"))
        blocks.append(_image_block(part))
    return blocks


def _image_block(part: ImagePart) -> Block:
    """Include the size and the tokens, so that limits and budgets need not open the file."""
    by_area = math.ceil(part.width * part.height / _PIXELS_A_TOKEN)
    by_patches = math.ceil(part.width / _PATCH) * math.ceil(part.height / _PATCH)
    stored = part.model_dump(include={"ref", "media_type", "bytes"})
    return {"type": "image", **stored, "tokens": max(by_area, by_patches)}
