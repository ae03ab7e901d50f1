"""A command's output, kept within a fixed size however much it prints."""

OUTPUT_LIMIT = 8 * 1024 * 1024


class Output:
    """Keeps the start and the end."""

    def __init__(self, limit: int = OUTPUT_LIMIT) -> None:
        self._limit = limit
        self._head = bytearray()
        self._tail = bytearray()
        self._dropped = 0

    def add(self, chunk: bytes) -> None:
        room = self._limit // 2 - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        excess = max(0, len(self._head) + len(self._tail) - self._limit)
        del self._tail[:excess]
        self._dropped += excess

    def data(self) -> bytes:
        mark = f"\n[... {self._dropped} bytes of output left out ...]\n" if self._dropped else ""
        return b"".join((self._head, mark.encode(), self._tail))


def as_text(data: bytes) -> str:
    """Text that JSON and every database accept."""
    return data.decode(errors="replace").replace("\0", "\ufffd")
