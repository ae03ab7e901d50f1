"""Finds the newest line in the output of a command that is still printing."""

from collections.abc import Collection, Mapping

from loopwright.domain.common.secrets import SHORTEST, mask, mask_values
from loopwright.domain.common.text import one_line
from loopwright.domain.verify.output import as_shown

WIDTH = 200
_KEPT = 16 * 1024


class NewestLine:
    """Adding costs a copy. All other work is left to `text`, which is seldom asked for."""

    def __init__(self, secrets: Mapping[str, str], until: str = "") -> None:
        """What follows `until` is not the command's own."""
        self._secrets, self._until = secrets, until.encode()
        self._tail, self._is_over = b"", False

    def add(self, chunk: bytes) -> None:
        if not self._is_over:
            tail = self._tail + chunk
            if self._until and (end := tail.find(self._until)) >= 0:
                tail, self._is_over = tail[:end], True
            self._tail = tail[-_KEPT:]

    def text(self) -> str:
        shown = as_shown(mask_values(self._tail, self._secrets).decode(errors="replace"))
        shown = mask_values(shown.encode(), self._secrets).decode(errors="replace")
        shown = _without_a_start(shown, self._secrets.values())
        return one_line(mask(shown.rstrip().rpartition("\n")[2]), WIDTH)


def _without_a_start(text: str, values: Collection[str]) -> str:
    """Hold back an end of the text that the next read may turn into one of these values."""
    starts = (size for value in values for size in range(SHORTEST, len(value)) if text.endswith(value[:size]))
    return text[: len(text) - max(starts, default=0)]
