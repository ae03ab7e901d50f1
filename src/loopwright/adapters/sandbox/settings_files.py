"""Reads and copies the owner's settings for their tools. A file that cannot be read counts as empty."""

import contextlib
import tempfile
import tomllib
from pathlib import Path

from loopwright.adapters.host.files import read_text
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.workspace.tool_settings import Table

_LARGEST_FILE = 1_000_000


def text_of(file: Path) -> str:
    with contextlib.suppress(LoopwrightError, OSError):
        return read_text(file, _LARGEST_FILE) if file.is_file() else ""
    return ""


def table_of(file: Path) -> Table:
    with contextlib.suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(text_of(file))
    return {}


def keep(file: Path, text: str) -> Path:
    """Give the file this text. Another command may be reading it, so it is replaced whole, and seldom."""
    if not file.is_file() or file.read_bytes() != text.encode():
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as draft:
            draft.write(text.encode())
        Path(draft.name).replace(file)
    return file
