"""Image limits. Sizes are read from the files' headers, so that the stand-in needs no imaging library."""

import base64
import struct

from loopwright.testing.models import ModelLimits
from loopwright.testing.wire import Json, Rejected

MAX_BASE64_BYTES = 10 * 1024 * 1024
MAX_SIDE, MAX_SIDE_AMONG_MANY, MANY = 8000, 2000, 20
PIXELS_A_TOKEN = 750


def check_images(images: list[tuple[str, Json]], model: ModelLimits) -> None:
    if len(images) > model.max_images:
        raise Rejected("messages", f"a request may hold at most {model.max_images} images")
    limit = MAX_SIDE_AMONG_MANY if len(images) > MANY else MAX_SIDE
    for path, image in images:
        source = image["source"]
        if source["type"] != "base64":
            continue
        if len(source["data"]) > MAX_BASE64_BYTES:
            raise Rejected(path, "an image may be at most 10 MB as base64")
        try:
            size = _size(source)
        except (ValueError, struct.error):
            raise Rejected(path, f"the data is not a supported {source['media_type']} image") from None
        if max(size) > limit:
            raise Rejected(path, f"an image may be at most {limit} px a side", "image_dimensions_too_large")


def image_tokens(image: Json, model: ModelLimits) -> int:
    if image["source"]["type"] != "base64":
        return model.max_image_tokens
    width, height = _size(image["source"])
    return min(-(-width * height // PIXELS_A_TOKEN), model.max_image_tokens)


def _size(source: Json) -> tuple[int, ...]:
    data = base64.b64decode(source["data"], validate=True)
    match source["media_type"]:
        case "image/png" if data.startswith(b"\x89PNG\r\n\x1a\n"):
            return struct.unpack_from(">II", data, 16)
        case "image/gif" if data.startswith(b"GIF8"):
            return struct.unpack_from("<HH", data, 6)
        case "image/jpeg" if data.startswith(b"\xff\xd8"):
            return _jpeg_size(data)
        case "image/webp" if data[8:12] == b"WEBP":
            return _webp_size(data)
    raise ValueError("the data does not match the media type")


def _jpeg_size(data: bytes) -> tuple[int, int]:
    offset = 2
    while True:
        marker, length = struct.unpack_from(">xBH", data, offset)
        if 0xC0 <= marker <= 0xCF and marker not in (0xC4, 0xC8, 0xCC):  # This marker starts a frame.
            height, width = struct.unpack_from(">HH", data, offset + 5)
            return width, height
        offset += 2 + length


def _webp_size(data: bytes) -> tuple[int, int]:
    if data[12:16] == b"VP8X":
        return int.from_bytes(data[24:27], "little") + 1, int.from_bytes(data[27:30], "little") + 1
    if data[12:16] == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    width, height = struct.unpack_from("<HH", data, 26)
    return width & 0x3FFF, height & 0x3FFF
