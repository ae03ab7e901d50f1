"""A naive compressor: each token is two bytes, either a literal or a copy of earlier bytes."""

WINDOW = 32
"""How far back a copy may start. At most 255."""
LONGEST = 8
"""How long a copy may be. At most 255."""


def compress(data: bytes) -> bytes:
    packed, at = bytearray(), 0
    while at < len(data):
        distance, length = longest_match(data, at)
        packed += bytes([distance, length] if length > 1 else [0, data[at]])
        at += max(length, 1)
    return bytes(packed)


def decompress(packed: bytes) -> bytes:
    data = bytearray()
    for distance, value in zip(packed[::2], packed[1::2], strict=True):
        if distance:
            for _ in range(value):
                data.append(data[-distance])
        else:
            data.append(value)
    return bytes(data)


def longest_match(data: bytes, at: int) -> tuple[int, int]:
    best = (0, 0)
    for length in range(2, min(LONGEST, len(data) - at) + 1):
        start = data.rfind(data[at : at + length], max(at - WINDOW, 0), at + length - 1)
        if start < 0:
            break
        best = (at - start, length)
    return best
