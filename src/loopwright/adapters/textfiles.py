"""Text files that the user names."""

import stat
from pathlib import Path

from loopwright.domain.errors import LoopwrightError
from loopwright.domain.formats.decoding import decode, unix_lines


def read_text(path: Path, limit: int) -> str:
    """Decoded, with Unix line endings."""
    return unix_lines(read_as_written(path, limit))


def read_as_written(path: Path, limit: int) -> str:
    """At most `limit` bytes are read, so `<(command)` works too."""
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            raise LoopwrightError(f"{path} is a folder. Name a file inside it.")
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except FileNotFoundError:
        raise LoopwrightError(f"{path} does not exist. Check the path.") from None
    except OSError as error:
        raise LoopwrightError(
            f"{path} cannot be read: {error.strerror}. Check the path and its rights."
        ) from None
    if len(data) > limit:
        raise LoopwrightError(f"{path} is larger than {limit:,} bytes. Shorten it, or check the path.")
    try:
        return decode(data).text
    except LoopwrightError as error:
        raise LoopwrightError(f"{path}: {error}") from None


def write_text(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise LoopwrightError(f"{path} cannot be written: {error.strerror}. Choose another path.") from None
