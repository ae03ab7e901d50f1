"""Decodes, tiles and stores images. Pillow is an extra, and is loaded on first use."""

from __future__ import annotations

import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from loopwright.adapters.host.extras import require
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.llm.images import Box, ImagePart, Picture, Rendition, bytes_for_each, tiles
from loopwright.domain.verify.verdicts import CriterionResult

if TYPE_CHECKING:
    from PIL.Image import Image

    from loopwright.adapters.store.database import Tx

_MOST_PIXELS = 80_000_000
_SIGNATURES = {
    "png": rb"\x89PNG\r\n\x1a\n",
    "jpeg": rb"\xff\xd8\xff",
    "gif": rb"GIF8[79]a",
    "webp": rb"RIFF.{4}WEBP",
}
_BACKGROUND = (160, 160, 160)  # Both black and white show on it.
_SAME_SHADE, _STRAY_PIXELS = 4, 16
_LARGEST = 50_000_000


@dataclass(frozen=True)
class Encoded:
    data: bytes
    media_type: str
    width: int
    height: int


@dataclass(frozen=True)
class PreparedImage:
    original: Encoded
    parts: list[tuple[Box, Encoded]]
    blank: bool


def is_image(data: bytes) -> bool:
    return _format(data) is not None


def prepare(data: bytes) -> PreparedImage:
    """Cut an image into parts that hold its pixels and none of its metadata. This blocks."""
    if not (kind := _format(data)):
        raise LoopwrightError("The file is not a PNG, JPEG, GIF or WebP image. Convert it to one of those.")
    require("vision", "PIL", "Looking at images")
    image = _decode(data, kind)
    regions = tiles(*image.size)
    limit = bytes_for_each(len(regions))
    parts = [(box, _encode(image.crop(box).resize(size), limit)) for box, size in regions]
    return PreparedImage(Encoded(data, f"image/{kind}", *image.size), parts, _is_blank(image))


def keep(tx: Tx, prepared: PreparedImage) -> Picture:
    original = prepared.original
    ref = tx.blobs.put_bytes(original.data)
    return Picture(ref=ref, media_type=original.media_type, **dict(keep_parts(tx, prepared)))


def keep_parts(tx: Tx, prepared: PreparedImage) -> Rendition:
    """Store the parts but not the original, whose metadata may hold a secret."""
    parts = [
        ImagePart(
            ref=tx.blobs.put_bytes(part.data),
            media_type=part.media_type,
            width=part.width,
            height=part.height,
            bytes=len(part.data),
            box=box,
        )
        for box, part in prepared.parts
    ]
    original = prepared.original
    return Rendition(width=original.width, height=original.height, parts=parts, blank=prepared.blank)


def _format(data: bytes) -> str | None:
    return next((kind for kind, start in _SIGNATURES.items() if re.match(start, data, re.DOTALL)), None)


def _decode(data: bytes, kind: str) -> Image:
    """Return the first frame, upright and opaque."""
    from PIL import Image, ImageOps

    try:
        image: Image.Image = Image.open(io.BytesIO(data), formats=[kind.upper()])
        if image.width * image.height > _MOST_PIXELS:
            raise Image.DecompressionBombError
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode == "I;16":  # Converting would clip it to white.
            image = image.point(lambda shade: shade / 257)
        clear = image.convert("RGBA") if image.has_transparency_data else None
        opaque = Image.new("RGB", image.size, _BACKGROUND)
        opaque.paste(clear or image, mask=clear)
    except Image.DecompressionBombError:
        raise LoopwrightError(f"The image has over {_MOST_PIXELS:,} pixels. Make a smaller one.") from None
    except Exception:  # The decoders raise errors of many kinds for a damaged file.
        raise LoopwrightError(f"The {kind.upper()} image is damaged or cut short. Make it again.") from None
    return opaque


def _encode(image: Image, limit: int) -> Encoded:
    """Encode as PNG if that fits, as it does for most screenshots."""
    for kind, options in (("png", {}), ("jpeg", {"quality": 90}), ("jpeg", {"quality": 60})):
        file = io.BytesIO()
        image.save(file, kind, **options)
        if file.tell() <= limit:
            return Encoded(file.getvalue(), f"image/{kind}", *image.size)
    return _encode(image.reduce(2), limit)


def _is_blank(image: Image) -> bool:
    """Count stray pixels, not their share, since one word on a very long page is content."""
    area = image.width * image.height
    for band in image.split():
        counts = band.histogram()
        usual = counts.index(max(counts))
        alike = sum(counts[max(0, usual - _SAME_SHADE) : usual + _SAME_SHADE + 1])
        if area - alike > min(_STRAY_PIXELS, area // 100):
            return False
    return True


def screenshot_files(tx: Tx, criteria: list[CriterionResult]) -> dict[str, bytes]:
    shots = [shot for each in criteria if each.sight for shot in each.sight.shots]
    pictures = {shot.name: tx.blobs.load(shot.picture, Picture) for shot in shots}
    return {
        f"{name}.{picture.media_type.removeprefix('image/')}": tx.blobs.bytes(picture.ref)
        for name, picture in pictures.items()
    }


def read_reference(repo: str, path: str) -> PreparedImage:
    """Read an image. A relative path must stay in the repository; only a request gives an absolute one."""
    file = Path(repo, path)
    try:
        if not (Path(path).is_absolute() or file.resolve().is_relative_to(repo)):
            raise LoopwrightError("It leads outside the repository. Keep the image itself inside.")
        if not file.is_file():
            raise LoopwrightError("There is no such file. Correct the path.")
        if file.stat().st_size > _LARGEST:
            raise LoopwrightError(f"It is over {_LARGEST:,} bytes. Make a smaller one.")
        return prepare(file.read_bytes())
    except OSError as error:
        raise LoopwrightError(f"The reference {path} cannot be read: {error.strerror}. Check it.") from None
    except LoopwrightError as error:
        raise LoopwrightError(f"The reference {path}: {error}") from None
