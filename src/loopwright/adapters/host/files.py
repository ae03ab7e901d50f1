"""Reads, writes and deletes files. The user's text keeps the encoding that their editor chose."""

import codecs
import contextlib
import os
import shutil
import stat
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import unix_lines

_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


@dataclass(frozen=True)
class Decoded:
    text: str
    encoding: str
    original: bytes = b""

    def encode(self, new_text: str) -> bytes:
        """Encode as the file was, or in UTF-8 if its encoding cannot hold the new text."""
        try:
            if self.original.startswith(codecs.BOM_UTF16_BE):  # Python writes UTF-16 in the machine's order.
                return codecs.BOM_UTF16_BE + new_text.encode("utf-16-be")
            return new_text.encode(self.encoding)
        except UnicodeEncodeError:
            return new_text.encode("utf-8", "replace")


def decode(data: bytes) -> Decoded:
    """Raise `LoopwrightError` if the bytes are not text."""
    import chardet  # It is slow to load, and most commands read no such file.

    # The escape characters of a coloured log are hidden from chardet, which takes them for binary data.
    found = chardet.detect(data.replace(b"\x1b", b" "), include_encodings=_ENCODINGS, max_bytes=len(data) + 1)
    with contextlib.suppress(UnicodeDecodeError):
        if (encoding := found["encoding"]) and "\0" not in (text := data.decode(encoding)):
            return Decoded(text, encoding, data)
    raise LoopwrightError("It is not text in UTF-8, UTF-16 or Windows-1252. Save it as plain text in UTF-8.")


def read_text(path: Path, limit: int) -> str:
    return unix_lines(read_as_written(path, limit))


def read_as_written(path: Path, limit: int) -> str:
    """Read a text file. Its size is found by reading it, so that a pipe such as `<(command)` works too."""
    try:
        if stat.S_ISDIR(path.stat().st_mode):
            raise LoopwrightError(f"{path} is a folder. Name a file inside it.")
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except FileNotFoundError:
        raise LoopwrightError(f"{path} does not exist. Check the path.") from None
    except OSError as error:
        message = f"{path} cannot be read: {error.strerror}. Check the path and its rights."
        raise LoopwrightError(message) from None
    if len(data) > limit:
        raise LoopwrightError(f"{path} is larger than {limit:,} bytes. Shorten it, or check the path.")
    try:
        return decode(data).text
    except LoopwrightError as error:
        raise LoopwrightError(f"{path}: {error}") from None


def check_writable(path: Path) -> None:
    """Raise `LoopwrightError` now if writing the file later would fail."""
    nearest = next(each for each in (path, *path.absolute().parents) if os.path.lexists(each))
    if nearest.is_dir() == (nearest is path) or not os.access(nearest, os.W_OK):
        raise LoopwrightError(f"{path} cannot be written. Name a file in a folder of yours.")


def write_text(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise LoopwrightError(f"{path} cannot be written: {error.strerror}. Choose another path.") from None


def write_atomically(path: Path, text: str) -> None:
    """Replace the file atomically. The caller must hold a lock on the folder."""
    draft = path.with_name(f"{path.name}.draft")
    draft.write_text(text)
    draft.replace(path)


def delete(path: Path) -> None:
    """Delete whatever is there, read-only folders too, without following links."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    with contextlib.suppress(PermissionError):
        shutil.rmtree(path)
        return
    path.chmod(0o700)
    for parent, folders, _ in os.walk(path):
        for folder in (Path(parent, name) for name in folders):
            if not folder.is_symlink():
                folder.chmod(0o700)
    shutil.rmtree(path)


def drop_partial(git_dir: Path) -> None:
    """Delete the pack that a stopped fetch was writing. The caller must hold the lock on fetching."""
    for pack in git_dir.glob("objects/pack/tmp_*"):
        pack.unlink(missing_ok=True)


def unnamed_file() -> IO[bytes]:
    """Use memory where the system can, since freeing a full disk and saving work from it need these too."""
    in_memory = hasattr(os, "memfd_create")
    return os.fdopen(os.memfd_create("stream"), "w+b") if in_memory else tempfile.TemporaryFile()
