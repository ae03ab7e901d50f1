"""Text files that the user names."""

import os
import shutil
import stat
from pathlib import Path

from loopwright.domain.common.decoding import decode, unix_lines
from loopwright.domain.common.errors import LoopwrightError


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


def write_whole(path: Path, text: str) -> None:
    """The caller holds a lock on the folder."""
    draft = path.with_name(f"{path.name}.draft")
    draft.write_text(text)
    draft.replace(path)


def delete(path: Path) -> None:
    """Delete whatever is there, read-only folders too, without following links."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    path.chmod(0o700)
    for parent, folders, _ in os.walk(path):
        for folder in (Path(parent, name) for name in folders):
            if not folder.is_symlink():
                folder.chmod(0o700)
    shutil.rmtree(path)
